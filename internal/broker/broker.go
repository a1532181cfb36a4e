package broker

import (
	"context"
	"sync/atomic"

	"github.com/oncelog/oncelog/internal/engine"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/auth"
	"github.com/oncelog/oncelog/internal/security/quota"
	"github.com/oncelog/oncelog/internal/shard"
)

// Broker is the operations on one node. Its methods may run concurrently.
// They come in sets by subject, and each set embeds only the one that it builds on.
type Broker struct {
	*core
	*accessOps
	*idSetOps
	*topicOps
	*partitionOps
	*groupOps
	*queueOps
	*txnOps
	*clusterOps
	*mirrorOps
}

type (
	accessOps    struct{ *core }         // users, ACLs and quotas
	idSetOps     struct{ *core }         // ID sets
	topicOps     struct{ *core }         // topics and settings
	partitionOps struct{ *topicOps }     // appending, reading and cleaning
	groupOps     struct{ *partitionOps } // consumer groups and cursors
	queueOps     struct{ *groupOps }     // queues
	txnOps       struct{ *queueOps }     // transactions
	clusterOps   struct{ *txnOps }       // nodes, backups and the status
)

// core is what every operation needs: the node, the way to its shards, and the check of rights.
type core struct {
	nodeAccess
	node   *node.Node
	cfg    node.Config
	driver engine.Driver
	// router repeats a message while its shard has no leader, so it is only for
	// messages that are safe to send twice. Others go through driver.
	router        shard.Router
	life          context.Context
	authenticator *auth.Authenticator

	catchUp       catchUp
	accessWatches accessWatches
	limiter       quota.Limiter
	txnSlots      txnSlots
	sessions      sessionPool
	patterns      patternCache
	live          liveQueues
	rotation      atomic.Uint32 // spreads records that have no key
}

// New returns the operations on n. Call it once for a node. The broker ends when n is closed.
func New(n *node.Node) *Broker {
	b := &Broker{core: &core{nodeAccess: n, node: n, cfg: n.Config(), driver: n.Driver(), router: n.Router(), life: n.Context()}}
	b.accessOps = &accessOps{b.core}
	b.idSetOps = &idSetOps{b.core}
	b.topicOps = &topicOps{b.core}
	b.partitionOps = &partitionOps{b.topicOps}
	b.groupOps = &groupOps{b.partitionOps}
	b.queueOps = &queueOps{b.groupOps}
	b.txnOps = &txnOps{b.queueOps}
	b.clusterOps = &clusterOps{b.txnOps}
	b.mirrorOps = &mirrorOps{topicOps: b.topicOps}
	b.startCatchUp()
	n.Go(b.sweepQueues)
	n.Go(b.copyDeadLetters)
	if b.authenticator = b.newAuthenticator(); b.cfg.Auth {
		n.Go(b.followAccess)
	}
	return b
}
