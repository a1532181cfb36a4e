.PHONY: standby
standby: ## Mirror one cluster to another while nodes of both are killed, then promote by force
	ONCELOG_STANDBY=1 go test -count=1 -v -run TestAStandbyClusterTakesOver ./internal/mirror
