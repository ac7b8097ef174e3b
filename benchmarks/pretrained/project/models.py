"""Load pretrained models, each with 12 inputs.

The export scripts see the first 8, and the last 4 judge what they made.
"""

import torch

TEXTS = [
    "The ferry left the harbour an hour late because of the fog, and nobody on board seemed to mind very much.",
    "To reset the router, hold the small button on its back for ten seconds and wait until the light turns green.",
    "She had planned to study law, but a summer in her uncle's bakery changed her mind for the rest of her life.",
    "Interest rates rose again in March, which made it harder for young families to borrow money for a first home.",
    "Chop the onions finely, fry them in butter until they are soft, and only then add the rice and the stock.",
    "The telescope gathers light for many hours, so that even very faint galaxies leave a mark on its detector.",
    "After the second goal the home side fell apart, and the visitors could easily have scored three or four more.",
    "Please send me the signed contract by Friday, as the office will be closed for the whole of the next week.",
    "A sorted list can be searched quickly by looking at its middle and then throwing away the half that cannot match.",
    "The old bridge was closed in the spring, when engineers found deep cracks in two of the stone piers below it.",
    "My phone gets warm whenever I use the camera, and the battery is nearly empty by the middle of the afternoon.",
    "Bees find their way home by the angle of the sun, which they can tell even when the sky is mostly cloudy.",
]
TOKENS = 16
SEEN = 8
CORNERS = [(0, 0), (200, 400), (100, 200), (0, 400), (200, 0), (50, 300)]


class Tokens(torch.nn.Module):
    def __init__(self, model, output):
        super().__init__()
        self.model, self.output = model, output

    def forward(self, ids):
        return self.model(input_ids=ids)[self.output]


def of_text(name, is_a_decoder):
    from transformers import AutoModel, AutoModelForCausalLM, AutoTokenizer

    if is_a_decoder:
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, use_cache=False)
    else:
        model = AutoModel.from_pretrained(name)
    ids = AutoTokenizer.from_pretrained(name)(TEXTS, truncation=True, max_length=TOKENS).input_ids
    output = "logits" if is_a_decoder else "last_hidden_state"
    return Tokens(model, output).eval(), [torch.tensor([it]) for it in ids]


def of_photographs(name):
    import timm
    from sklearn.datasets import load_sample_images

    photos = [torch.tensor(it).permute(2, 0, 1)[None] / 255 for it in load_sample_images().images]
    crops = [it[..., top : top + 224, left : left + 224] for top, left in CORNERS for it in photos]
    return timm.create_model(name, pretrained=True).eval(), [
        ((it - 0.45) / 0.225).contiguous() for it in crops
    ]


MODELS = {
    "MiniLM": lambda: of_text("sentence-transformers/all-MiniLM-L6-v2", is_a_decoder=False),
    "DistilGPT-2": lambda: of_text("distilbert/distilgpt2", is_a_decoder=True),
    "ResNet-50": lambda: of_photographs("resnet50.a1_in1k"),
    "SmolLM2": lambda: of_text("HuggingFaceTB/SmolLM2-135M-Instruct", is_a_decoder=True),
}
