"""Text that must stay text."""

MARKUP = (
    '</script><script>window.ran = 1</script><img src=x onerror="window.ran = 2"><!-- '
    "{{ 7 * 7 }} {% raw %} ${x} \x1b[31m [bold]"
)
SHOWN = MARKUP.replace("\x1b", "\\x1b")
ODD_PROFILE = 'I\'m <b>bold</b> & "quoted" {{ name }}.'
ODD_MODEL = '<i>it\'s"terse"</i>'
HIKER = "I am a hiker with a sprained ankle."
