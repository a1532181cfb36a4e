package server_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/server"
)

func TestAFullMinorityStopsNoWritesAndIsNamed(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	nodes := foundCluster(t, 3, func(cfg *server.Config) {
		if cfg.NodeID == 3 {
			cfg.MaxDiskBytes = 4 << 20
		}
	})
	must(nodes[0].Store().EnsureIDSet(ctx, "seen", oncelog.IDSetOptions{}))
	log := must(nodes[0].Store().CreateTopic(ctx, "t", oncelog.TopicOptions{})).Partition(0)
	for range 24 {
		must(log.Append(ctx, oncelog.Record{Value: make([]byte, 256<<10)}))
	}
	nodes[0].until(func(c *oncelogv1.GetClusterResponse) string {
		if c.Nodes[0].Full || !c.Nodes[2].Full || c.Nodes[2].Leaders > 0 {
			return "node 3 is not named as full, or still leads"
		}
		return ""
	})
	for _, n := range nodes {
		must(must(n.Store().Topic(ctx, "t")).Append(ctx, oncelog.Record{Value: []byte("v")}))
		must(must(n.Store().EnsureIDSet(ctx, "seen", oncelog.IDSetOptions{})).Lock(ctx, "me", "x"))
	}

	must(nodes[0].admin().MoveShard(ctx, &oncelogv1.MoveShardRequest{Name: "t", To: []int32{1, 2, 3}}))
	nodes[0].until(func(c *oncelogv1.GetClusterResponse) string {
		if s := c.Shards[len(c.Shards)-1]; s.Name != "t-0" || s.Leader != 1 {
			return "node 1 does not lead t-0"
		}
		return ""
	})
	nodes[1].stop()
	soon(t, "appends are refused without a majority that has room", func() bool {
		_, err := log.Append(ctx, oncelog.Record{Value: []byte("v")})
		return errors.Is(err, fault.DiskFull) && strings.Contains(err.Error(), "node 3 holds a replica")
	})
}
