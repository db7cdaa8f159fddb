"""Top-k with error feedback: each device sends its largest entries, and remembers the rest.

fl-ris --scheme II --codec "examples/my_codec.py:ErrorFeedback(share=0.05)"
"""

import numpy as np

import fl_ris


class ErrorFeedback(fl_ris.Codec):
    share: float = 0.01  # an option

    def encode(self, updates: fl_ris.Updates, context: fl_ris.CodecContext) -> fl_ris.Encoded:
        # Both have a row for each device that sends. At first there is no memory.
        wanted = updates.vectors + context.device_state.get("memory", 0)
        k = max(round(self.share * context.dimension), 1)
        kth_largest = np.partition(np.abs(wanted), -k, axis=1)[:, [-k]]
        symbols = np.where(np.abs(wanted) >= kth_largest, wanted, 0)
        memory = wanted - symbols
        return fl_ris.Encoded(
            symbols,
            device_state={"memory": memory},  # saved in the checkpoint
            metrics={"memory_norm": float(np.linalg.norm(memory))},  # a column of metrics.csv
        )
