.PHONY: compat compat-connect compat-move compat-once compat-franz compat-franz-cluster chaos soak

# Most cases wait on timers, so more of them run at once than there are cores.
COMPAT_TEST = cd test/compat && go test -count=1 -parallel 6
FRANZ ?= .
KAFKA_NODES ?= 1
CHAOS ?= 10m
SOAK ?= 30m

# COMPAT passes flags, as in: make compat COMPAT='-run Protocol/oncelog'
compat: ## Drive the binary with nine Kafka clients and Kafka's tools, and compare it with Kafka
	test/compat/install.sh >/dev/null
	$(COMPAT_TEST) -timeout 20m . $(COMPAT)

compat-once: ## Have every client send the same 100,000 events to three nodes that are killed in turn
	export COMPAT_EVENTS=100000 && $(COMPAT_TEST) -v -timeout 20m -run StoredOnceInTheTopic .

compat-connect: ## Run distributed Kafka Connect with an exactly-once source, and MirrorMaker 2
	export COMPAT_CONNECT=1 && $(COMPAT_TEST) -timeout 20m -run 'TestConnectExactlyOnceSource|TestMirrorMaker' . $(COMPAT)

compat-move: ## Move from a real Kafka of KAFKA_NODES=1 brokers, while nodes on both sides are killed
	export COMPAT_MOVE=$(KAFKA_NODES) && $(COMPAT_TEST) -v -timeout 20m -run TestMoving .

compat-franz: ## Run franz-go's own tests against the binary; FRANZ=REGEXP picks some
	export COMPAT_FRANZ='$(FRANZ)' && $(COMPAT_TEST) -timeout 30m -run TestFranzSuite . $(COMPAT)

compat-franz-cluster: ## The same against three nodes, with three replicas
	COMPAT_BROKERS=cluster $(MAKE) compat-franz

chaos: ## Kill, pause and partition three nodes under real clients, for CHAOS=10m
	export COMPAT_BROKERS=cluster COMPAT_CHAOS=$(CHAOS) && $(COMPAT_TEST) -v -timeout 0 -run TestChaos .

soak: ## Run every feature at once for SOAK=30m, and check that nothing grows
	export COMPAT_SOAK=$(SOAK) && $(COMPAT_TEST) -v -timeout 0 -run TestSoak .
