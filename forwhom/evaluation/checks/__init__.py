"""`forwhom check`: a call or two to each model, application and judge, outside any run."""
