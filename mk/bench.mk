.PHONY: bench bench-publish

# BENCH passes flags, as in: make bench BENCH='-rows produce -sides oncelog'
bench: ## Measure oncelog beside its peers, and print the table
	cd bench && go run . $(BENCH)

# Each stage saves its rows as they end. The rows with large sizes run once.
PUBLISH = cd bench && go run . -results ../docs/performance.json -publish ../docs/performance.md >/dev/null

bench-publish: ## Measure every row, and rewrite the tables and chart of docs/performance.md
	$(PUBLISH) -full -rounds 1 -rows 'produce|produce-(1k|16k|512k)|compaction|start|restart|mirror|cluster-(produce.*|failover)'
	$(PUBLISH) -duration 1500ms -rows 'produce-(single|lone|shared|wide)|consume.*|latency|group-commits|transactions|queue.*'
	$(PUBLISH) -duration 1500ms -rows 'library-.*|test-server|limit-.*|ids-.*|idle-cursors|.*serial'
	$(PUBLISH) -duration 1500ms -rows 'cluster-idle|grow-(data|groups|fetch|topics.*)|connections.*'
	$(PUBLISH) -duration 1500ms -rounds 9 -rows grow-partitions
