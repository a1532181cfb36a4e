.PHONY: upgrade fixtures

# RELEASE names the commit to start from. The default is the last release.
upgrade: ## Upgrade three nodes of the last release one at a time under load, with a rollback on the way
	ONCELOG_UPGRADE=1 ONCELOG_RELEASE=$(RELEASE) go test -count=1 -v -run TestRollingUpgrade ./test/release

fixtures: ## Have the commit RELEASE write the directories and backups in test/release/testdata
	ONCELOG_WRITE_FIXTURES=1 ONCELOG_RELEASE=$(RELEASE) go test -count=1 -run TestWriteFixtures ./test/release
