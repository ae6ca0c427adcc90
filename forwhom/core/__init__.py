"""What every other package uses: errors, text, prompt templates and files outside the lake."""
