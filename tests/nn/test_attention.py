import torch

from seqrl.nn.attention import mask_bias


def test_a_step_sees_the_real_steps_up_to_itself_and_padding_sees_only_itself():
    mask = torch.tensor([[False, True, True, True]])
    causal, free = (mask_bias(mask, slice(None), x)[0] == 0 for x in (True, False))
    assert causal.int().tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 1, 1, 0], [0, 1, 1, 1]]
    assert free[1:].int().tolist() == [[0, 1, 1, 1]] * 3
