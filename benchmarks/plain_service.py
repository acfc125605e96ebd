"""The peer of `service.py`: FastAPI and ONNX Runtime as their tutorials join them, on the same uvicorn and loop."""

import sys

import numpy as np
import onnxruntime
import uvicorn
from fastapi import Body, FastAPI

graph, port, threads = sys.argv[1:]
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(threads)
session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
app = FastAPI()


@app.post("/predict")
def predict(pixels: bytes = Body(media_type="application/octet-stream")):
    [logits] = session.run(None, {"image": np.frombuffer(pixels, np.uint8).reshape(-1, 96, 96, 3)})
    return {"probability": (1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))).tolist()}


uvicorn.run(app, port=int(port), log_level="warning")
