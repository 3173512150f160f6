"""PyTorch models that run and give a wrong answer, and sound ones that look as if they might.

A faulty one takes `wrong=False` for its cure. The line that is to be blamed ends in `# here`.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


@dataclass
class Example:
    build: Any
    kind: str | None  # Of the one finding.
    flags: tuple[str, ...]
    words: str  # In its message or its cure; of a sound model, in a note.
    exports: bool  # It shows the same as ONNX.


FAULTY: dict[str, Example] = {}
SOUND: dict[str, Example] = {}


def example(kind, *flags, words="", exports=True):
    def register(build):
        is_exported = exports and "--backward" not in flags
        (FAULTY if kind else SOUND)[build.__name__] = Example(
            build, kind, flags, words, is_exported
        )
        return build

    return register


def net(forward, **layers):
    module = type("Net", (nn.Module,), {"forward": forward})()
    for name, layer in layers.items():
        setattr(module, name, layer)
    return module.eval()


def sentences(side="right"):
    ids = torch.tensor([[4, 9, 2, 7, 0, 0, 0], [7, 3, 8, 5, 9, 11, 6], [6, 2, 13, 12, 5, 0, 0]])
    if side == "left":
        ids = ids.flip(1)
    return ids, (ids != 0).long()


def text_layers(**more):
    return {"embed": nn.Embedding(20, 8), "qkv": nn.Linear(8, 24), "head": nn.Linear(8, 5)} | more


def heads_of(self, h):
    return self.qkv(h).view(h.shape[0], h.shape[1], 3, 2, 4).permute(2, 0, 3, 1, 4)


def later(ids, diagonal=1):
    return torch.ones(ids.shape[1], ids.shape[1], dtype=torch.bool).triu(diagonal)


# Rows that meet.


@example("batch", words="batch_first")
def lstm_along_the_batch(wrong=True):
    def forward(self, x):
        states, _ = self.lstm(x)  # here
        return self.head(states[:, -1])

    layers = {"lstm": nn.LSTM(5, 6, batch_first=not wrong), "head": nn.Linear(6, 2)}
    return net(forward, **layers), (torch.randn(4, 7, 5),)


@example("batch")
def gru_tagger_along_the_batch(wrong=True):
    def forward(self, input_ids):
        states, _ = self.gru(self.embed(input_ids))  # here
        return self.head(states)

    gru = nn.GRU(8, 4, batch_first=not wrong, bidirectional=True)
    return net(forward, **text_layers(gru=gru)), (torch.randint(1, 20, (3, 6)),)


@example("batch")
def encoder_layer_along_the_batch(wrong=True):
    def forward(self, x):
        h = self.layer(x)  # here
        return h.mean(1)

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=not wrong)
    return net(forward, layer=layer), (torch.randn(4, 6, 8),)


@example("batch", words="permute")
def view_for_transpose(wrong=True):
    def forward(self, x):
        h = self.first(x)
        h = h.view(x.shape[1], x.shape[0], 6) if wrong else h.transpose(0, 1)  # here
        return self.gru(h)[0][-1]

    return net(forward, first=nn.Linear(5, 6), gru=nn.GRU(6, 4)), (torch.randn(3, 7, 5),)


@example("batch", words="position in the row")
def positions_by_row(wrong=True):
    def forward(self, input_ids):
        places = self.table[: input_ids.shape[0], None] if wrong else self.table[:6]
        h = self.embed(input_ids) + places  # here
        return self.head(h.tanh())

    table = nn.Parameter(torch.randn(16, 8))
    return net(forward, **text_layers(table=table)), (torch.randint(1, 20, (3, 6)),)


@example("batch")
def scaled_by_the_batch_peak(wrong=True):
    def forward(self, x):
        x = x / (x.abs().max() if wrong else x.abs().amax(1, keepdim=True))  # here
        return self.head(x)

    x = torch.randn(4, 9)
    x[-1, 0] = 9
    return net(forward, head=nn.Linear(9, 3)), (x,)


@example("batch")
def dueling_mean(wrong=True):
    def forward(self, state):
        advantage = self.advantage(state)
        mean = advantage.mean() if wrong else advantage.mean(1, keepdim=True)  # here
        return self.value(state) + advantage - mean

    return net(forward, advantage=nn.Linear(5, 4), value=nn.Linear(5, 1)), (torch.randn(4, 5),)


@example("batch", exports=False)
def softmax_on_one_row(wrong=True):
    def forward(self, x):
        return self.head(x).softmax(0 if wrong else 1)  # here

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(1, 5),)


@example("batch", exports=False)
def sum_by_the_wrong_size(wrong=True):
    def forward(self, x):
        return self.head(x).sum(1) / x.shape[0 if wrong else 1]  # here

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(4, 6, 5),)


@example("batch")
def normalised_on_equal_rows(wrong=True):
    def forward(self, x):
        return F.normalize(self.head(x), dim=0 if wrong else 1)  # here

    return net(forward, head=nn.Linear(5, 3)), (torch.ones(3, 5),)


@example("batch", "--backward")
def softmax_over_rows_under_a_loss(wrong=True):
    def forward(self, x, target):
        shares = self.head(x).log_softmax(0 if wrong else 1)  # here
        return F.nll_loss(shares, target)

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(6, 5), torch.randint(3, (6,)))


@example(None)
def time_major_lstm():
    def forward(self, x):
        return self.head(self.lstm(x)[0][-1])

    return net(forward, lstm=nn.LSTM(5, 6), head=nn.Linear(6, 2)), (torch.randn(7, 3, 5),)


@example(None, words="time")
def time_major_tagger():
    return net(lambda self, x: self.gru(x)[0], gru=nn.GRU(5, 6)), (torch.randn(9, 3, 5),)


@example(None)
def lstm_with_a_state():
    def forward(self, x, h0, c0):
        states, (h, c) = self.lstm(x, (h0, c0))
        return states, h, c

    inputs = torch.randn(2, 7, 5), torch.randn(2, 2, 6), torch.randn(2, 2, 6)
    return net(forward, lstm=nn.LSTM(5, 6, 2, batch_first=True)), inputs


@example(None)
def contrastive_shares():
    def forward(self, a, b):
        scores = F.normalize(self.left(a)) @ F.normalize(self.right(b)).T
        losses = F.cross_entropy(scores, torch.arange(4), reduction="none")
        return scores.softmax(-1), losses

    inputs = torch.randn(4, 6), torch.randn(4, 5)
    return net(forward, left=nn.Linear(6, 8), right=nn.Linear(5, 8)), inputs


@example(None)
def contrastive_loss():
    def forward(self, a, b):
        z = F.normalize(self.left(torch.cat([a, b])))
        scores = (z @ z.T).masked_fill(torch.eye(8, dtype=torch.bool), -1e4)
        return F.cross_entropy(scores / 0.1, torch.arange(8).roll(4))

    return net(forward, left=nn.Linear(6, 8)), (torch.randn(4, 6), torch.randn(4, 6))


@example(None)
def captions_for_each_picture():
    def forward(self, pictures, captions):
        scores = self.left(pictures) @ self.right(captions).T
        return scores.softmax(-1), scores.T

    inputs = torch.randn(3, 6), torch.randn(5, 4)
    return net(forward, left=nn.Linear(6, 8), right=nn.Linear(4, 8)), inputs


@example(None, words="graph")
def graph_convolution():
    def forward(self, x, adjacency):
        return (adjacency @ self.first(x)).relu()

    return net(forward, first=nn.Linear(5, 4)), (torch.randn(6, 5), torch.rand(6, 6).round())


@example(None, words="graph")
def message_passing():
    def forward(self, x, edges):
        h = self.first(x)
        return h.scatter_add(0, edges[1, :, None].expand(-1, 4), h[edges[0]])

    edges = torch.tensor([[0, 1, 2, 3, 4, 5, 0], [1, 2, 3, 4, 5, 0, 5]])
    return net(forward, first=nn.Linear(5, 4)), (torch.randn(6, 5), edges)


@example(None, exports=False)
def routed_experts():
    def forward(self, x):
        tokens = x.flatten(0, 1)
        chosen, mixed = self.router(tokens).argmax(-1), torch.zeros_like(tokens)
        for number in chosen.unique().tolist():
            mixed[chosen == number] = self.experts[number](tokens[chosen == number])
        return mixed.view_as(x)

    experts = nn.ModuleList(nn.Linear(6, 6) for _ in range(4))
    return net(forward, router=nn.Linear(6, 4), experts=experts), (torch.randn(3, 5, 6),)


@example(None, words="dynamic quantiser")
def quantiser_written_out():
    def forward(self, x):
        scale = x.abs().max() / 127
        return self.head((x / scale).round() * scale)

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(4, 5),)


@example(None, words="dynamic quantiser", exports=False)
def quantised_dynamically():
    module = net(lambda self, x: self.head(x), head=nn.Linear(5, 3))
    return torch.ao.quantization.quantize_dynamic(module), (torch.randn(4, 5),)


@example(None, exports=False)
def takes_one_row_only():
    return net(lambda self, x: self.head(x[0]).mean(0)[None], head=nn.Linear(5, 3)), (
        torch.randn(1, 6, 5),
    )


@example(None, words="channels", exports=False)
def picture_without_a_batch():
    return net(lambda self, x: self.conv(x), conv=nn.Conv2d(3, 3, 3)), (torch.randn(3, 9, 9),)


@example("batch")
def mask_repeated_where_it_must_be_interleaved(wrong=True):
    def forward(self, input_ids, attention_mask):
        h, hidden = self.embed(input_ids), (attention_mask == 0)[:, None].expand(-1, 7, -1)
        hidden = hidden.repeat(2, 1, 1) if wrong else torch.stack([hidden] * 2, 1).flatten(0, 1)
        return self.attention(h, h, h, attn_mask=hidden)[0][:, 0]  # here

    attention = nn.MultiheadAttention(8, 2, batch_first=True)
    return net(forward, embed=nn.Embedding(20, 8), attention=attention), sentences()


@example(None)
def as_many_classes_and_documents_as_rows():
    def forward(self, x, documents, weights):
        scores = self.head(x) @ self.head(documents).T * weights
        return scores.softmax(-1) @ documents, scores.mean(0)

    return net(forward, head=nn.Linear(5, 4)), (torch.randn(4, 5), torch.randn(4, 5), torch.rand(4))


# Padding.


def masked_attention(self, input_ids, hidden):
    h = self.embed(input_ids)
    q, k, v = heads_of(self, h)
    shares = (q @ k.transpose(-1, -2)).masked_fill(hidden, -1e9).softmax(-1)  # here
    return h + (shares @ v).transpose(1, 2).flatten(2)


@example("padding", words="attention_mask")
def mean_over_padding(wrong=True):
    def forward(self, input_ids, attention_mask):
        q, k, v = heads_of(self, self.embed(input_ids))
        seen = attention_mask[:, None, None].bool()
        h = F.scaled_dot_product_attention(q, k, v, seen).transpose(1, 2).flatten(2)
        kept = attention_mask[..., None]
        pooled = h.mean(1) if wrong else (h * kept).sum(1) / kept.sum(1)  # here
        return self.head(pooled)

    return net(forward, **text_layers()), sentences()


@example("padding", words="padded length", exports=False)
def sum_by_the_padded_length(wrong=True):
    def forward(self, input_ids, attention_mask):
        kept = attention_mask[..., None]
        total = (self.embed(input_ids) * kept).sum(1)
        return self.head(total / (input_ids.shape[1] if wrong else kept.sum(1)))  # here

    return net(forward, **text_layers()), sentences()


@example("padding")
def peak_over_zeroed_padding(wrong=True):
    def forward(self, input_ids, attention_mask):
        h = self.embed(input_ids)
        h = h if wrong else h.masked_fill(attention_mask[..., None] == 0, -1e9)
        return self.head(h.amax(1)) * attention_mask.amax(1, keepdim=True)  # here

    return net(forward, **text_layers()), sentences()


@example("padding", words="sense")
def mask_inverted(wrong=True):
    def forward(self, input_ids, attention_mask):
        hidden = attention_mask[:, None, None] == int(wrong)
        return masked_attention(self, input_ids, hidden)[:, 0]

    return net(forward, **text_layers()), sentences()


@example("padding", words="axis")
def mask_on_the_queries(wrong=True):
    def forward(self, input_ids, attention_mask):
        mask = attention_mask[:, None, :, None] if wrong else attention_mask[:, None, None]
        return masked_attention(self, input_ids, mask == 0)

    return net(forward, **text_layers()), sentences()


@example("padding")
def mask_added_as_ones(wrong=True):
    def forward(self, input_ids, attention_mask):
        q, k, v = heads_of(self, self.embed(input_ids))
        mask = attention_mask[:, None, None].to(torch.float32 if wrong else torch.bool)
        return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)  # here

    return net(forward, **text_layers()), sentences()


@example("padding", words="other side")
def last_token_is_padding(wrong=True):
    def forward(self, input_ids, attention_mask):
        hidden = later(input_ids) | (attention_mask[:, None, None] == 0)
        h = masked_attention(self, input_ids, hidden)
        return self.head(h[:, -1])  # here

    return net(forward, **text_layers()), sentences("right" if wrong else "left")


@example("padding", words="left", exports=False)
def positions_count_left_padding(wrong=True):
    def forward(self, input_ids, attention_mask):
        counted = (attention_mask.cumsum(1) - 1).clamp(min=0)
        places = self.place(torch.arange(input_ids.shape[1]) if wrong else counted)
        h = self.embed(input_ids) + places  # here
        return self.head(h.tanh())[:, -1]

    return net(forward, **text_layers(place=nn.Embedding(16, 8))), sentences("left")


@example("padding", words="lengths", exports=False)
def backward_lstm_reads_padding(wrong=True):
    def forward(self, x, lengths):
        if not wrong:
            packed = nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
            states = nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], True)[0]
        else:
            states = self.lstm(x)[0]  # here
        return states[torch.arange(len(x)), lengths - 1]

    lengths = torch.tensor([6, 3, 4])
    x = torch.randn(3, 6, 5) * (torch.arange(6) < lengths[:, None])[..., None]
    return net(forward, lstm=nn.LSTM(5, 4, batch_first=True, bidirectional=True)), (x, lengths)


@example("padding")
def padding_mask_not_passed(wrong=True):
    def forward(self, x, padding_mask):
        h = self.layer(x, src_key_padding_mask=None if wrong else padding_mask)  # here
        return h.masked_fill(padding_mask[..., None], 0).sum(1)

    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return net(forward, layer=layer), (torch.randn(3, 7, 8), sentences()[1] == 0)


@example("padding", exports=False)
def declared_padding_is_pooled(wrong=True):
    def forward(self, input_ids):
        h = self.embed(input_ids)
        pooled = h.mean(1) if wrong else h.sum(1) / (input_ids != 0).sum(1, keepdim=True)  # here
        return self.head(pooled)

    embed = nn.Embedding(20, 8, padding_idx=0)
    return net(forward, **text_layers(embed=embed)), sentences()[:1]


@example("unused", words="context", exports=False)
def second_input_dropped(wrong=True):
    def forward(self, x, context):
        return self.head(x if wrong else x + context)

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(4, 5), torch.randn(4, 5))


@example(None)
def padding_embedded_as_zeros():
    def forward(self, input_ids, attention_mask):
        return self.head(self.embed(input_ids).sum(1) / attention_mask.sum(1, keepdim=True))

    return net(forward, **text_layers(embed=nn.Embedding(20, 8, padding_idx=0))), sentences()


@example(None, "--causal", exports=False)
def causal_needs_no_mask():
    def forward(self, input_ids, attention_mask):
        return self.head(masked_attention(self, input_ids, later(input_ids)))

    return net(forward, **text_layers()), sentences()


@example(None, "--causal")
def causal_and_padded_on_the_left():
    def forward(self, input_ids, attention_mask):
        hidden = later(input_ids) | (attention_mask[:, None, None] == 0)
        return self.head(masked_attention(self, input_ids, hidden))

    return net(forward, **text_layers()), sentences("left")


@example(None)
def frames_are_subsampled():
    def forward(self, features, attention_mask):
        return (
            self.conv(features.transpose(-1, -2)).transpose(-1, -2) * attention_mask[:, 1::2, None]
        )

    mask = (torch.arange(16) < torch.tensor([16, 10])[:, None]).long()
    return net(forward, conv=nn.Conv1d(5, 6, 2, 2)), (torch.randn(2, 16, 5), mask)


@example(None, exports=False)
def lengths_read_by_python():
    def forward(self, x, lengths):
        return torch.stack([self.head(row[:n]).mean(0) for row, n in zip(x, lengths.tolist())])

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(3, 6, 5), torch.tensor([6, 3, 4]))


@example(None, "--causal")
def translator():
    def forward(self, src, tgt, src_padding_mask):
        h = self.transformer(
            *(self.embed(src), self.embed(tgt)),
            tgt_mask=later(tgt),
            src_key_padding_mask=src_padding_mask,
            memory_key_padding_mask=src_padding_mask,
            tgt_is_causal=False,
        )
        return self.head(h)

    transformer = nn.Transformer(8, 2, 1, 1, 16, batch_first=True)
    ids, mask = sentences()
    layers = {"embed": nn.Embedding(20, 8), "head": nn.Linear(8, 5), "transformer": transformer}
    return net(forward, **layers), (ids, torch.randint(1, 20, (3, 7)), mask == 0)


# The future.


@example("future", "--causal")
def causal_mask_off_by_one(wrong=True):
    def forward(self, input_ids):
        return self.head(masked_attention(self, input_ids, later(input_ids, 1 + wrong)))

    return net(forward, **text_layers()), (torch.randint(1, 20, (2, 8)),)


@example("future", "--causal")
def causal_mask_missing_in_the_second_layer(wrong=True):
    def forward(self, input_ids):
        h = self.first(self.embed(input_ids), later(input_ids), is_causal=False)
        h = self.second(h, None if wrong else later(input_ids), is_causal=False)  # here
        return self.head(h)

    layers = {
        n: nn.TransformerEncoderLayer(8, 2, 16, batch_first=True) for n in ("first", "second")
    }
    return net(forward, **text_layers(**layers)), (torch.randint(1, 20, (2, 6)),)


@example("future", "--causal", words="on the left")
def convolution_padded_on_both_sides(wrong=True):
    def forward(self, x):
        h = self.first(F.pad(x, (2, 0))).relu()
        return self.second(F.pad(h, (1, 1) if wrong else (2, 0)))  # here

    layers = {"first": nn.Conv1d(3, 6, 3), "second": nn.Conv1d(6, 2, 3)}
    return net(forward, **layers), (torch.randn(2, 3, 11),)


@example("future", "--causal", words="permute")
def heads_split_by_a_view(wrong=True):
    def forward(self, input_ids):
        h = self.embed(input_ids)
        q = h.view(2, 2, 6, 4) if wrong else h.view(2, 6, 2, 4).transpose(1, 2)  # here
        h = F.scaled_dot_product_attention(q, q, q, is_causal=True)
        return self.head(h.transpose(1, 2).flatten(2))

    return net(forward, **text_layers()), (torch.randint(1, 20, (2, 6)),)


@example("future", "--causal")
def norm_over_time(wrong=True):
    def forward(self, input_ids):
        h = self.embed(input_ids)
        mean = h.mean(1 if wrong else 2, keepdim=True)  # here
        return self.head(h - mean)

    return net(forward, **text_layers()), (torch.randint(1, 20, (1, 8)),)


@example("future", "--causal")
def lstm_in_both_directions(wrong=True):
    def forward(self, input_ids):
        states = self.lstm(self.embed(input_ids))[0]  # here
        return self.head(states)

    lstm = nn.LSTM(8, 4 if wrong else 8, batch_first=True, bidirectional=wrong)
    return net(forward, **text_layers(lstm=lstm)), (torch.randint(1, 20, (2, 4)),)


@example("future", "--causal", "--backward")
def future_seen_under_a_loss(wrong=True):
    def forward(self, input_ids):
        logits = self.embed.weight @ masked_attention(
            self, input_ids, later(input_ids, 1 + wrong)
        ).transpose(-1, -2)
        return F.cross_entropy(logits[..., :-1], input_ids[:, 1:])

    return net(forward, **text_layers()), (torch.randint(1, 20, (2, 6)),)


@example(None, "--causal", exports=False)
def cell_in_a_python_loop():
    def forward(self, x):
        states = [torch.zeros(len(x), 6)]
        for step in x.unbind(1):
            states.append(self.cell(step, states[-1]))
        return torch.stack(states[1:], 1), states[-1]

    return net(forward, cell=nn.GRUCell(5, 6)), (torch.randn(2, 6, 5),)


# Training mode.


@example("mode", words="eval()")
def dropout_left_on(wrong=True):
    def forward(self, x):
        return self.head(self.drop(x))  # here

    module = net(forward, drop=nn.Dropout(0.3), head=nn.Linear(5, 3))
    return module.train(wrong), (torch.randn(4, 5),)


@example("mode", words="eval()")
def batch_norm_left_on(wrong=True):
    def forward(self, x):
        return self.norm(self.head(x))  # here

    module = net(forward, norm=nn.BatchNorm1d(3), head=nn.Linear(5, 3))
    return module.train(wrong), (torch.randn(4, 5),)


@example("mode", words="self.training", exports=False)
def functional_dropout(wrong=True):
    def forward(self, x):
        return F.dropout(self.head(x), 0.5, wrong or self.training)  # here

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(4, 5),)


@example("mode", words="eval()", exports=False)
def attention_dropout(wrong=True):
    def forward(self, x):
        return self.attention(x, x, x, need_weights=False)[0]  # here

    module = net(forward, attention=nn.MultiheadAttention(8, 2, 0.3, batch_first=True))
    return module.train(wrong), (torch.randn(2, 5, 8),)


@example("mode", words="eval()", exports=False)
def stochastic_depth(wrong=True):
    def forward(self, x):
        h = self.head(x)
        if self.training:
            h = h * torch.empty(len(x), 1).bernoulli_(0.8) / 0.8  # here
        return x + h

    return net(forward, head=nn.Linear(5, 5)).train(wrong), (torch.randn(4, 5),)


@example("mode", words="same inputs", exports=False)
def noise_from_numpy(wrong=True):
    def forward(self, x):
        noise = np.random.default_rng(None if wrong else 0).random(5, np.float32)
        return self.head(x + torch.from_numpy(noise))  # here

    return net(forward, head=nn.Linear(5, 3)), (torch.randn(4, 5),)


@example("mode", words="between calls", exports=False)
def state_kept_between_calls(wrong=True):
    def forward(self, x):
        states, self.state = self.gru(x, self.state if wrong else None)
        return states

    return net(forward, gru=nn.GRU(5, 4, batch_first=True), state=None), (torch.randn(2, 6, 5),)


@example(None, words="random")
def variational_autoencoder():
    def forward(self, x):
        mean, spread = self.encode(x).chunk(2, -1)
        return self.decode(mean + torch.randn_like(mean) * spread.exp())

    return net(forward, encode=nn.Linear(5, 6), decode=nn.Linear(3, 5)), (torch.randn(4, 5),)


@example(None, words="random", exports=False)
def sampling_left_in_training_mode():
    module = net(lambda self, x: self.head(x).softmax(-1).multinomial(1), head=nn.Linear(5, 4))
    return module.train(), (torch.randn(4, 5),)


@example(None, "--backward")
def training_with_a_backward_pass():
    def forward(self, x, target):
        h = self.layers(x)
        return F.cross_entropy(h, target), h

    layers = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    return net(forward, layers=layers).train(), (torch.randn(6, 5), torch.randint(3, (6,)))


@example(None)
def training_mode_that_changes_nothing():
    layers = nn.Sequential(nn.Linear(5, 8), nn.Dropout(0.0), nn.LayerNorm(8))
    return net(lambda self, x: self.layers(x), layers=layers).train(), (torch.randn(6, 5),)


# Checkpoints.


def two_layers():
    return net(lambda self, x: self.head(self.body(x)), body=nn.Linear(5, 6), head=nn.Linear(6, 3))


def loaded(checkpoint):
    module = two_layers()
    module.load_state_dict(checkpoint, strict=False)  # here
    return module, (torch.randn(4, 5),)


@example("weights", words="rename 'fc.' to 'head.'", exports=False)
def layer_renamed(wrong=True):
    checkpoint = two_layers().state_dict()
    return loaded({k.replace("head", "fc") if wrong else k: v for k, v in checkpoint.items()})


@example("weights", words="take '_orig_mod.' out", exports=False)
def saved_after_compiling(wrong=True):
    return loaded({"_orig_mod." * wrong + k: v for k, v in two_layers().state_dict().items()})


@example("weights", words="state_dict, epoch", exports=False)
def whole_checkpoint_given(wrong=True):
    checkpoint = {"state_dict": two_layers().state_dict(), "epoch": 3}
    return loaded(checkpoint if wrong else checkpoint["state_dict"])


@example(None, exports=False)
def loaded_in_two_parts():
    module, inputs = loaded({k: v for k, v in two_layers().state_dict().items() if "body" in k})
    module.head.load_state_dict(nn.Linear(6, 3).state_dict())
    return module, inputs


@example(None, exports=False)
def tied_and_spare_weights_not_in_the_checkpoint():
    module = net(
        lambda self, input_ids: self.head(self.embed(input_ids)),
        **text_layers(head=nn.Linear(8, 20, bias=False)),
    )
    module.head.weight = module.embed.weight
    module.load_state_dict({"embed.weight": torch.randn(20, 8), "old": 1}, strict=False)
    return module, (torch.randint(1, 20, (2, 5)),)


# Inputs.


def photos(count):
    """Smooth and reddish, from 0 to 1, as [count, height, width, 3]."""
    coarse = torch.rand(count, 1, 4, 4) * 0.45 + torch.rand(count, 3, 4, 4) * 0.1
    coarse += torch.tensor([0.45, 0.2, 0])[:, None, None]
    return F.interpolate(coarse, (16, 20), mode="bilinear").permute(0, 2, 3, 1).contiguous()


def channels_first(pictures):
    return pictures.permute(0, 3, 1, 2).contiguous()


def trained_on(batch, first):
    """The activation keeps an exporter from folding the statistics away."""

    def forward(self, x):
        return self.norm(F.leaky_relu(self.first(x), 0.9))  # here

    norm = nn.BatchNorm2d(8) if isinstance(first, nn.Conv2d) else nn.BatchNorm1d(8)
    module = net(forward, first=first, norm=norm).train()
    with torch.no_grad():
        for _ in range(100):
            module(batch())
    return module.eval()


def trained_on_photos(prepare=lambda x: x):
    return trained_on(lambda: channels_first(prepare(photos(8))), nn.Conv2d(3, 8, 3))


@example("input", words="divide it by 255")
def pixels_up_to_255(wrong=True):
    return trained_on_photos(), (channels_first(photos(2)) * (255 if wrong else 1),)


@example("input", words="multiply it by 255")
def pixels_divided_twice(wrong=True):
    return trained_on_photos(), (channels_first(photos(2)) / (255 if wrong else 1),)


@example("input", words="BGR")
def blue_first(wrong=True):
    pictures = channels_first(photos(2))
    return trained_on_photos(), (pictures.flip(1) if wrong else pictures,)


@example("input", words="ImageNet")
def pixels_not_normalised(wrong=True):
    def normalised(x):
        return (x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])

    pictures = photos(2) if wrong else normalised(photos(2))
    return trained_on_photos(normalised), (channels_first(pictures),)


@example("input", words="transpose")
def picture_reshaped(wrong=True):
    pictures = photos(2).reshape(2, 3, 16, 20) if wrong else channels_first(photos(2))
    return net(lambda self, x: self.conv(x), conv=nn.Conv2d(3, 4, 3)), (pictures,)


@example("input", words="standardise")
def features_not_standardised(wrong=True):
    x = torch.randn(24, 5)
    x = x * torch.tensor([300, 2, 40, 1, 9]) + 50 if wrong else x
    return trained_on(lambda: torch.randn(32, 5), nn.Linear(5, 8)), (x,)


@example("input", words="divide it by 255")
def past_the_quantisers_range(wrong=True):
    def forward(self, x):
        return self.conv(torch.fake_quantize_per_tensor_affine(x, 1 / 255, 0, 0, 255))  # here

    pictures = channels_first(photos(2)) * (255 if wrong else 1)
    return net(forward, conv=nn.Conv2d(3, 4, 3)), (pictures,)


@example("input", words="column 2")
def one_feature_in_other_units(wrong=True):
    x = torch.randn(8, 8)
    x[:, 2] *= 1000 if wrong else 1
    return trained_on(lambda: torch.randn(32, 8) * 1.2, nn.Identity()), (x,)


@example(None)
def one_dull_photo():
    picture = channels_first(photos(1))
    mean = picture.mean((2, 3), keepdim=True)
    return trained_on_photos(), (mean + (picture - mean) / 4,)


@example(None)
def trained_on_raw_pixels():
    return trained_on_photos(lambda x: x * 255), (channels_first(photos(1)) * 255,)


@example(None)
def noise_as_the_example():
    return trained_on_photos(), (torch.randn(2, 3, 16, 20),)


# Broadcasts.


@example("broadcast", words="12 x 12")
def column_less_row(wrong=True):
    def forward(self, x, target):
        predicted = self.head(x) if wrong else self.head(x).squeeze(-1)
        return (predicted - target).square().mean()  # here

    return net(forward, head=nn.Linear(5, 1)), (torch.randn(12, 5), torch.randn(12))


@example("broadcast")
def target_is_the_column(wrong=True):
    def forward(self, x, target):
        return F.mse_loss(self.head(x)[:, 0], target[:, None] if wrong else target)  # here

    return net(forward, head=nn.Linear(5, 1)), (torch.randn(12, 5), torch.randn(12))


@example("broadcast", "--backward")
def reward_plus_a_column(wrong=True):
    def forward(self, state, after, reward):
        best = self.frozen(after).amax(1, keepdim=True)
        goal = (reward if wrong else reward[:, None]) + 0.9 * best  # here
        return F.smooth_l1_loss(self.q(state)[:, :1], goal)

    layers = {"q": nn.Linear(5, 3), "frozen": nn.Linear(5, 3).requires_grad_(False)}
    return net(forward, **layers), (torch.randn(8, 5), torch.randn(8, 5), torch.randn(8))


@example("broadcast")
def mask_without_a_channel(wrong=True):
    def forward(self, x, target):
        overlap = self.conv(x).sigmoid() * (target if wrong else target[:, None])  # here
        return 1 - overlap.mean()

    return net(forward, conv=nn.Conv2d(2, 1, 1)), (torch.randn(3, 2, 4, 4), torch.rand(3, 4, 4))


@example("broadcast", words="6 x 6")
def sequence_against_stored_targets(wrong=True):
    def forward(self, x):
        return F.mse_loss(self.head(x), self.target if wrong else self.target[..., None])  # here

    return net(forward, head=nn.Linear(5, 1), target=torch.randn(1, 6)), (torch.randn(1, 6, 5),)


@example(None)
def ranking_loss():
    def forward(self, x, target):
        scores = self.head(x)
        is_better = target[:, None] > target
        return (F.softplus(scores.squeeze(-1) - scores) * is_better).mean()

    return net(forward, head=nn.Linear(5, 1)), (torch.randn(6, 5), torch.randn(6))


@example(None)
def distances_by_a_product():
    def forward(self, a, b):
        a, b = self.head(a), self.head(b)
        squares = a.square().sum(1, keepdim=True) + b.square().sum(1) - 2 * a @ b.T
        return squares.amin(1).mean()

    return net(forward, head=nn.Linear(5, 4)), (torch.randn(6, 5), torch.randn(6, 5))


# Gradients.


def regression(between, dtype=torch.float32, **more):
    def forward(self, x, target):
        return F.mse_loss(self.head(between(self, x)).squeeze(-1).float(), target)

    layers = {"body": nn.Linear(5, 8), "head": nn.Linear(8, 1)} | more
    return net(forward, **layers).to(dtype), (torch.randn(6, 5, dtype=dtype), torch.randn(6))


@example("gradient", "--backward", words="body.weight")
def encoder_under_no_grad(wrong=True):
    def between(self, x):
        with torch.set_grad_enabled(not wrong):
            return self.more(self.body(x).tanh())  # here

    return regression(between, more=nn.Linear(8, 8))


@example("gradient", "--backward", words="body.weight")
def through_data(wrong=True):
    def between(self, x):
        h = self.body(x).tanh()
        return h.data if wrong else h  # here

    return regression(between)


@example("gradient", "--backward", words="body.weight")
def through_numpy(wrong=True):
    def between(self, x):
        h = self.body(x)
        return torch.from_numpy(np.tanh(h.detach().numpy())) if wrong else h.tanh()  # here

    return regression(between)


@example("gradient", "--backward", words="body.weight")
def wrapped_as_a_new_parameter(wrong=True):
    return regression(lambda self, x: nn.Parameter(self.body(x)) if wrong else self.body(x))  # here


@example("gradient", "--backward", words="round")
def rounded(wrong=True):
    def between(self, x):
        h = self.body(x) * 4
        return h.round() if wrong else h + (h.round() - h).detach()  # here

    return regression(between)


@example("gradient", "--backward", words="router.weight")
def routed_by_argmax(wrong=True):
    def between(self, x):
        scores = self.router(x)
        gate = F.one_hot(scores.argmax(-1), 8) if wrong else scores.softmax(-1)  # here
        return self.body(x) * gate

    return regression(between, router=nn.Linear(5, 8))


@example("gradient", "--backward", words="side.weight")
def second_loss_as_a_number(wrong=True):
    def forward(self, x, target):
        second = self.side(x).square().mean()
        return F.mse_loss(self.head(x)[:, 0], target) + (second.item() if wrong else second)  # here

    layers = {"side": nn.Linear(5, 2), "head": nn.Linear(5, 1)}
    return net(forward, **layers), (torch.randn(6, 5), torch.randn(6))


@example("gradient", "--backward", words="GradScaler")
def float16_without_loss_scaling(wrong=True):
    def forward(self, x, target):
        predicted = self.head(self.body(x).tanh()).float()  # here
        return F.mse_loss(predicted[:, 0], target) * (1e-7 if wrong else 1e-7 * 65536)

    module = net(forward, body=nn.Linear(5, 8), head=nn.Linear(8, 1)).half()
    return module, (torch.randn(16, 5).half(), torch.randn(16))


@example("gradient", "--backward", words="saturate")
def deep_stack_of_sigmoids(wrong=True):
    def between(self, x):
        h = self.body(x)
        for layer in self.layers:
            h = layer(h).sigmoid() + (0 if wrong else h)  # here
        return h

    return regression(between, layers=nn.ModuleList(nn.Linear(8, 8) for _ in range(16)))


@example("gradient", "--backward", words="epsilon")
def divided_by_almost_nothing(wrong=True):
    def between(self, x):
        h = self.body(x * 0)
        return h / (h.norm(dim=-1, keepdim=True) + (1e-12 if wrong else 1e-2))  # here

    body = nn.Linear(5, 8)
    nn.init.zeros_(body.bias)
    return regression(between, body=body)


@example(None, "--backward")
def frozen_body_and_new_adapter():
    def between(self, x):
        return self.body(x) + self.up(self.down(x))

    up = nn.Linear(2, 8, bias=False)
    nn.init.zeros_(up.weight)
    body = nn.Linear(5, 8).requires_grad_(False)
    return regression(between, body=body, down=nn.Linear(5, 2), up=up, spare=nn.Linear(2, 2))


@example(None, "--backward")
def stop_gradient_on_a_shared_branch():
    def forward(self, a, b):
        logged = self.probe(self.body(a)).mean().item()  # noqa: F841
        return -F.cosine_similarity(self.head(self.body(a)), self.body(b).detach()).mean()

    layers = {"body": nn.Linear(5, 8), "head": nn.Linear(8, 8), "probe": nn.Linear(8, 2)}
    return net(forward, **layers), (torch.randn(6, 5), torch.randn(6, 5))


@example(None, "--backward")
def sum_of_a_normalised_output():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    return net(lambda self, x: self.layer(x), layer=layer), (torch.randn(2, 5, 8),)
