"""The user encoder against a loop over one user's events."""

import torch
import torch.nn.functional as F
from histories import BEHAVIORS, EVENTS, ITEMS, USERS, history_of, visit_times
from hypothesis import given
from support import normal
from torch.testing import assert_close

from dhsl_dist.graph.user_views import whole_view
from dhsl_dist.model.history_encoder import LEAST_WEIGHT, UserEncoder, UserShape
from dhsl_dist.ops.unit_length import LENGTH_FLOOR

WIDTH, DECAYS = 5, [0.1, 0.9]
STATES, ATTRIBUTES = normal(0, ITEMS, WIDTH).float(), normal(1, USERS, 2).float()


def unit(x):
    return x / (x.square().sum() + LENGTH_FLOOR).sqrt()


def total(weighted):
    return unit(sum((weight * STATES[item] for item, weight in weighted), torch.zeros(WIDTH)))


def plain_embedding(encoder, rows, user):
    own, times = [row[1:] for row in rows if row[0] == user], visit_times(rows, user)[::-1]
    z = encoder.fusion_bias + ATTRIBUTES[user] @ encoder.attribute_map
    for r, behaviors in enumerate([range(BEHAVIORS), *([b] for b in range(BEHAVIORS))]):
        items = {item for _, item, behavior in own if behavior in behaviors}
        y = total((item, 1) for item in items) @ encoder.projection[0, r]
        z = z + (y @ encoder.gate[r] + encoder.gate_bias[r]).sigmoid() * y @ encoder.fusion[r]
    weighted = [[(item, decay ** times.index(time)) for time, item, _ in own] for decay in DECAYS]
    joined = torch.cat([total(e for e in part if e[1] > LEAST_WEIGHT) for part in weighted])
    net = encoder.recent
    return unit(
        z + joined @ net.linear + F.gelu(joined @ net.hidden + net.hidden_bias) @ net.output
    )


@given(EVENTS)
def test_a_user_is_the_fusion_of_their_hyperedges_and_decayed_sums(rows):
    encoder = UserEncoder(UserShape(WIDTH, "none", BEHAVIORS, 2, DECAYS, 1000, 1.0))
    for seed, weight in enumerate(encoder.parameters()):
        weight.data = normal(seed, *weight.shape).float() / 2
    view = whole_view(history_of(rows), 1000)
    found, _ = encoder.embed(view, STATES, ATTRIBUTES)
    expected = torch.stack([plain_embedding(encoder, rows, user) for user in range(USERS)])
    assert_close(found, expected, atol=1e-4, rtol=1e-4)
