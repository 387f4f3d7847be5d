# The selected model at its paper's size, on the default schedule.
network: {widths: null, taps: null, streams: null, graph: null, dropout: null}
frames: 64
