// Gives each query and command a Copy button. Without scripts, a click on one selects it.

for (const query of document.querySelectorAll("pre.sql, pre.command")) {
  const button = Object.assign(document.createElement("button"), { className: "copy", textContent: "Copy", ariaLive: "polite" });
  button.addEventListener("click", async () => {
    try {
      await navigator.clipboard.writeText(query.textContent);
      button.textContent = "Copied";
    } catch {
      // A page that is served over plain HTTP, or in a frame, has no clipboard.
      getSelection().selectAllChildren(query);
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected: copy it with the keyboard";
    }
  });
  button.addEventListener("blur", () => (button.textContent = "Copy"));
  query.before(button);
}
