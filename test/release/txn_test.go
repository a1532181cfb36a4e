package release

import (
	"errors"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/machine/txn"
	"github.com/oncelog/oncelog/internal/node/membership"
	"github.com/oncelog/oncelog/internal/shard"
)

func TestTransactionsV2WaitForTheLastNode(t *testing.T) {
	s, ctx := newSite(t, time.Now(), map[int32]string{1: "one", 2: "two", 3: "three"}), t.Context()
	open := func(dir string, id int32, rules uint16) *node {
		cfg := s.memberConfig(dir, id)
		cfg.Rules = rules
		return must(s.open(dir, membership.New(cfg)))
	}
	lastDir := t.TempDir()
	nodes := []*node{open(t.TempDir(), 1, shard.Rules2), open(t.TempDir(), 2, shard.Rules2), open(lastDir, 3, shard.Rules1)}
	awaitRules(t, shard.Rules1, nodes...)
	kafka := must(kgo.NewClient(kgo.SeedBrokers(nodes[0].addr)))
	defer kafka.Close()
	advertised := func() bool {
		req := &kmsg.ApiVersionsRequest{ClientSoftwareName: "test", ClientSoftwareVersion: "1"}
		return len(must(req.RequestWith(ctx, kafka.SeedBrokers()[0])).FinalizedFeatures) > 0
	}
	// onCoordinator returns the first answer that is not a reason to try again.
	onCoordinator := func(call func(*node) (txn.Producer, error)) (p txn.Producer, err error) {
		eventually(t, func() error {
			for _, n := range nodes {
				if p, err = call(n); !fault.Retriable(err) {
					return nil
				}
			}
			return err
		})
		return p, err
	}

	p := must(onCoordinator(func(n *node) (txn.Producer, error) { return n.InitTxnProducer(ctx, "x", time.Minute, nil) }))
	for _, n := range nodes {
		eventually(t, func() error { return n.JoinTxn(ctx, "x", p, nil, []string{"g"}) })
	}
	commit := func(n *node) (txn.Producer, error) { return n.AdvanceTxn(ctx, "x", p, true) }
	_, err := onCoordinator(commit)
	expect(t, "refused and advertised, with an older node", []bool{errors.Is(err, fault.Unsupported), advertised()}, []bool{true, false})

	nodes[2].stop()
	nodes[2] = open(lastDir, 3, shard.Rules2)
	awaitRules(t, shard.Rules2, nodes...)
	expect(t, "advertised", advertised(), true)
	expect(t, "the next producer", must(onCoordinator(commit)), txn.Producer{ID: p.ID, Epoch: p.Epoch + 1})
}
