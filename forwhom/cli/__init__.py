"""The command line: arguments in, tables out. Commands import what they need as they run, so help is quick."""
