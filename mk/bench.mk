.PHONY: bench bench-publish

# BENCH passes flags, as in: make bench BENCH='-rows produce -sides oncelog'
bench: ## Measure oncelog beside its peers, and print the table
	cd bench && go run . $(BENCH)

bench-publish: ## Measure at full size, and rewrite docs/performance.md's table and chart
	cd bench && go run . -full -results ../docs/performance.json -publish ../docs/performance.md $(BENCH)
