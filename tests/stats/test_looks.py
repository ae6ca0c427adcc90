from hypothesis import given
from hypothesis import strategies as st

from forwhom.stats import looks


def test_the_looks_at_u_safebench():
    def sizes(available):
        found = [looks.next_size(0, available)]
        while found[-1] < available:
            found.append(looks.next_size(found[-1], available))
        return found

    assert (sizes(2296), sizes(491)) == ([300, 450, 675, 1012, 1518, 2296], [300, 491])


@given(st.integers(1, 5000), st.integers(1, 5))
def test_rounds_double_from_sixty_answers_up_and_come_to_an_end(cases, repeats):
    rounds = [repeats]
    while more := looks.next_rounds(rounds[-1], cases):
        assert more * cases >= 60 and (more == 2 * rounds[-1] or more * cases < 120)
        rounds.append(more)
    assert rounds[-1] >= 16 and 2048 <= rounds[-1] * cases < max(4096, 32 * cases)
