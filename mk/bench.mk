.PHONY: bench bench-publish

# BENCH passes flags, as in: make bench BENCH='-rows produce -sides oncelog'
bench: ## Measure oncelog beside its peers, and print the table
	cd bench && go run . $(BENCH)

# Each stage saves its rows as they end. The rows with large sizes run once.
PUBLISH = cd bench && go run . -results ../docs/performance.json -publish ../docs/performance.md >/dev/null

bench-publish: ## Measure every row, and rewrite the tables and chart of docs/performance.md
	rm -f docs/performance.json
	$(PUBLISH) -duration 1500ms -rounds 5 -warm 10s -rows 'produce|produce-(16k|single|lone|shared|wide)|consume.*|latency|group-commits'
	$(PUBLISH) -duration 1500ms -rounds 5 -warm 60s -rows transactions
	$(PUBLISH) -duration 1500ms -rounds 5 -rows 'library-.*|test-server|limit-.*'
	$(PUBLISH) -duration 1500ms -rows 'ids-.*|idle-cursors'
	$(PUBLISH) -duration 1500ms -warm 20s -rows 'cluster-produce.*'
	$(PUBLISH) -full -rounds 1 -rows 'produce-(16k-long|512k)|compaction|start|restart|cluster-failover'
	$(PUBLISH) -duration 1500ms -rows 'cluster-idle|grow-(data|groups|fetch|topics.*)|connections.*'
	$(PUBLISH) -duration 1500ms -rounds 9 -rows grow-partitions
