"""GenDice's twelve diversity metrics. docs/gendice.md defines them.

corpus = Corpus()
corpus.add(outline)
corpus.metrics(operators, max_inputs=5)
"""
