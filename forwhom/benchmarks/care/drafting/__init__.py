"""How `forwhom draft` writes cases for `care`."""
