"""The questions about constructs that drivers have miscompiled. Each file writes shaders, and their answers.

Each shader computes its terms on 256 seeded samples, many at the edges of their types, and every component is checked.
Most are asked in all three stages, signed and unsigned, at 16, 32 and 64 bits. Vectors have
2, 3 and 4 components at 32 bits; at other widths each stage takes one size.

A pass is named only if the question's own shader, put through it, answers rightly. If it does not, the other passes are
tried, alone and after it. The code around a question has none of these constructs, so one fault names one pass.

A device that rounds `mediump` to 16 bits, or loses the sign of a zero in a negation, is `permitted`. The advice names
the pass that avoids it, but it is not among the device's `needs`. The probe finds a position that is wrong, and not two
pipelines that round one differently.
"""
