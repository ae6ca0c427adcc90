"""Reading exported logs and traces as conversations, masked and in fixed memory."""
