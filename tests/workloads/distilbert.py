"""Pretrained DistilBERT on real sentences, to XNNPACK in float with a dynamic length."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import to_edge_transform_and_lower
from executorch.runtime import Runtime
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
tokenizer, model = (
    AutoTokenizer.from_pretrained(NAME),
    AutoModelForSequenceClassification.from_pretrained(NAME).eval(),
)
sentences = ["A quiet, moving film that earns every one of its tears.", "I wanted my two hours back."]
encoded = [tokenizer(sentence, return_tensors="pt") for sentence in sentences]
inputs = [(each["input_ids"], each["attention_mask"]) for each in encoded]

length = {1: torch.export.Dim("length", min=3, max=64)}
exported = torch.export.export(model, inputs[0], dynamic_shapes=(length, length))
program = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()
method = Runtime.get().load_program(program.buffer).load_method("forward")
assert [int(method.execute(each)[0].argmax()) for each in inputs] == [1, 0]
