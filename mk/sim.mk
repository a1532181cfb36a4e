.PHONY: sim sim-once sim-queues sim-shortcuts
sim: ## Run simulated clusters through faults for many seeds (SEEDS=2000, or a range such as 40-41)
	ONCELOG_SIM_SEEDS=$(or $(SEEDS),2000) go test -timeout 0 -run TestSimulation ./test/sim

sim-once: ## The same with only a deduplicating topic of several partitions, and its backups (SEEDS=1000)
	ONCELOG_SIM_SEEDS=$(or $(SEEDS),1000) go test -timeout 0 -run TestOnceAcrossATopic ./test/sim

sim-queues: ## The same with only queues, whose workers are killed too (SEEDS=500)
	ONCELOG_SIM_SEEDS=$(or $(SEEDS),500) go test -timeout 0 -run TestQueues ./test/sim

sim-shortcuts: ## Show that sim-once and sim-queues fail with each of some shortcuts in the product
	ONCELOG_SIM_SHORTCUTS=1 go test -v -count=1 -timeout 0 -run TestEachShortcutIsCaught ./test/sim
