import pytest
import torch
import torch.nn.functional as F

from jumpboard.lab.resnet1d import ResNet1d

X = torch.randn(7, 40, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("training", [True, False])
def test_a_block_is_a_circular_convolution(training):
    block = ResNet1d(1, 5).build(10).blocks[0].train(training)
    z = 1 + 3 * X.view(7, 5, 8)
    kernel = block.expand.weight.view(5, 3, 5).mT
    features = F.conv1d(F.pad(block.norm(z), (1, 1), "circular"), kernel, block.expand.bias).relu()
    torch.testing.assert_close(block(z.mT).mT, z + F.conv1d(features, block.project.weight[..., None]))


def test_the_stem_is_a_strided_convolution():
    stem = ResNet1d(1, 5).build(10).stem
    expected = F.conv1d(F.pad(X[:, None], (0, 4), "circular"), stem.embed.weight[:, None], stride=2)
    torch.testing.assert_close(stem(X), expected.mT)


def test_an_answer_ignores_an_even_shift_and_the_other_examples():
    model = ResNet1d(2, 4).build(10).eval()
    torch.testing.assert_close(model(X.roll(6, 1))[:3], model(X[:3]))


@pytest.mark.parametrize(("depth", "width"), [(0, 4), (2, 0), (10**9, 4), (2, 10**6)])
def test_absurd_shapes_are_refused(depth, width):
    with pytest.raises(ValueError, match=r"blocks|limit"):
        ResNet1d(depth, width)
