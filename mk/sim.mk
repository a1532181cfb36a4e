.PHONY: sim
sim: ## Run simulated clusters through faults for many seeds (SEEDS=2000, or a range such as 40-41)
	ONCELOG_SIM_SEEDS=$(or $(SEEDS),2000) go test -timeout 0 -run TestSimulation ./test/sim
