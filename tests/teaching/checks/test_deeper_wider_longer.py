import pytest

from jumpboard.teaching.checks import WrongAnswer, deeper_wider_longer


def formula(passes=6, head=256, attention=2):
    return lambda depth, N, context, windows: (
        passes * windows * context * (depth * (12 * N**2 + attention * context * N) + head * N)
    )


@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        ({"passes": 2}, "forward pass"),
        ({"passes": 3}, "two FLOPs"),
        ({"head": 0}, "head is"),
        ({"attention": 0}, "attention"),
    ],
)
def test_the_checker_passes_the_closed_form_and_explains_a_slip(slip, hint):
    deeper_wider_longer.update_flops(formula())
    with pytest.raises(WrongAnswer, match=hint):
        deeper_wider_longer.update_flops(formula(**slip))
