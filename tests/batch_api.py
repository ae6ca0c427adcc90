"""The OpenAI Files and Batch APIs on loopback, as their documentation describes them."""

import json
import time

from aiohttp import web

from tests.endpoint import ScriptedEndpoint, Seen, completion, error, steady


class BatchApi(ScriptedEndpoint):
    """`ending` says how a batch ends, and `line` may replace a line's response. Results come back in reverse."""

    def __init__(self, port=0):
        self.files, self.batches, self.batched = {}, {}, []
        self.lost = set()
        self.most_tokens = None  # in its queue
        self.ending = lambda number: "completed"
        self.line = lambda number, place, seen: None
        self.after_creating = lambda number: None
        super().__init__(port)

    def _routes(self, router):
        super()._routes(router)
        router.add_post("/v1/files", self._upload)
        router.add_get("/v1/files/{id}/content", self._content)
        router.add_post("/v1/batches", self._create)
        router.add_get("/v1/batches", self._list)
        router.add_get("/v1/batches/{id}", self._retrieve)

    def requests_of(self, batch):
        return [json.loads(line) for line in self.files[batch["input_file_id"]].splitlines()]

    @property
    def sizes(self):
        return [len(self.requests_of(batch)) for batch in self.batches.values()]

    def _store(self, content):
        self.files[file_id := f"file-{len(self.files)}"] = content
        return file_id

    async def _upload(self, request):
        form = await request.post()
        if form["purpose"] != "batch" or not form["file"].filename.endswith(".jsonl"):
            return error(400, "Invalid file for the Batch API.")
        return web.json_response({"id": self._store(form["file"].file.read()), "created_at": int(time.time())})

    async def _content(self, request):
        if request.match_info["id"] in self.lost:
            return error(404, "No such file.")
        return web.Response(body=self.files[request.match_info["id"]])

    async def _create(self, request):
        asked, number = await request.json(), len(self.batches)
        lines = self.requests_of(asked)
        is_valid = len({line["custom_id"] for line in lines}) == len(lines) and asked["completion_window"] == "24h"
        if (
            not is_valid
            or len(
                {(line["url"], line["body"]["model"]) for line in lines}
                | {(asked["endpoint"], lines[0]["body"]["model"])}
            )
            > 1
        ):
            return error(400, "Invalid batch.")
        batch = asked | {
            "id": f"batch_{number}",
            "object": "batch",
            "status": "validating",
            "created_at": int(time.time()),
        }
        self.batches[batch["id"]] = batch
        return self.after_creating(number) or web.json_response(batch)

    async def _list(self, request):
        return web.json_response({"object": "list", "data": [*self.batches.values()][::-1], "has_more": False})

    async def _retrieve(self, request):
        batch = self.batches[request.match_info["id"]]
        number = int(batch["id"].removeprefix("batch_"))
        if batch["status"] in ("validating", "in_progress"):
            batch["status"] = self.ending(number)
            bodies = [asked["body"] for asked in self.requests_of(batch)]
            tokens = sum(len(m["content"]) // 4 for body in bodies for m in body.get("messages") or body["input"])
            if self.most_tokens and tokens > self.most_tokens:
                message = f"Enqueued token limit reached for bot. Limit: {self.most_tokens:,} enqueued tokens."
                batch |= {
                    "status": "failed",
                    "errors": {"data": [{"code": "token_limit_exceeded", "message": message}]},
                }
            elif batch["status"] == "failed":
                batch["errors"] = {
                    "data": [{"code": "token_limit_exceeded", "message": "Enqueued token limit reached"}]
                }
            elif batch["status"] != "in_progress":
                self._work_through(batch, number)
        return web.json_response(batch)

    def _work_through(self, batch, number):
        files = {"output_file_id": [], "error_file_id": []}
        for place, asked in enumerate(self.requests_of(batch)):
            seen = Seen(asked["body"], {}, {}, time.monotonic())
            line = self.line(number, place, seen)
            if line is None:
                self.batched.append(seen)
                line = {"response": {"status_code": 200, "body": completion(self.script(seen) or steady(seen))}}
            line = {"id": f"batch_req_{place}", "custom_id": asked["custom_id"], "response": None, "error": None} | line
            is_good = line["response"] and line["response"]["status_code"] == 200
            files["output_file_id" if is_good else "error_file_id"].insert(0, json.dumps(line))
        batch |= {name: self._store("\n".join(lines).encode()) for name, lines in files.items() if lines}
