"""Settings: forwhom.toml, flags and variables, and the models and prompts that they name."""
