"""LaMP-QA."""
