"""What answers a call: an endpoint, the Batch API, or a model in this process."""
