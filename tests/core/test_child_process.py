import os
from contextlib import closing

import pytest

from forwhom.core.child_process import ChildProcess
from forwhom.core.errors import ForwhomError


def test_it_answers_outlives_an_error_and_is_replaced_once_killed():
    with closing(ChildProcess(if_killed="It is gone.")) as child:
        first = child.call(os.getpid)
        assert child.call(print, "noise") is None
        with pytest.raises(ForwhomError, match="Cannot use absent"):
            child.call(os.stat, "absent")
        assert child.call(os.getpid) == first != os.getpid()
        with pytest.raises(ForwhomError, match="It is gone"):
            child.call(os._exit, 9)
        assert child.call(os.getpid) != first
