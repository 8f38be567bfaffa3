import fpkd

fpkd.extract("calls/manifest.csv", encoders="small")
result = fpkd.fit("calls", folds=5, seeds=5, beta=1)
print(result.test.weighted_f1, result.run)
