package server_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/server"
)

// readFrom counts the records that a client has fetched from each node.
type readFrom struct{ records [5]atomic.Int64 }

func (r *readFrom) OnFetchBatchRead(node kgo.BrokerMetadata, _ string, _ int32, batch kgo.FetchBatchMetrics) {
	r.records[node.NodeID].Add(int64(batch.NumRecords))
}

func TestKafkaClientsMoveElectAndReadNearby(t *testing.T) {
	nodes := foundCluster(t, 3, func(cfg *server.Config) { cfg.Rack = fmt.Sprint("rack-", cfg.NodeID) })
	reader := joining(t, 4, nodes[0])
	reader.cfg.ReadOnly, reader.cfg.Rack = true, "rack-4"
	reader.start().await()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	connect := func(opts ...kgo.Opt) *kgo.Client {
		c := must(kgo.NewClient(append(opts, kgo.SeedBrokers(nodes[0].KafkaAddr()), kgo.MetadataMinAge(20*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond))...))
		t.Cleanup(c.Close)
		return c
	}
	admin := connect(kgo.DefaultProduceTopic("t"), kgo.TransactionalID("x"))
	must(nodes[0].Store().CreateTopic(ctx, "t", oncelog.TopicOptions{Partitions: 1}))

	// The node that leads is the one that decides where a consumer goes, so its picture counts.
	await := func(leader int32, want string) {
		t.Helper()
		for got := ""; got != want; time.Sleep(10 * time.Millisecond) {
			elect := kmsg.ElectLeadersRequest{TimeoutMillis: 1000}
			must(elect.RequestWith(ctx, admin))
			reply, err := (&kmsg.MetadataRequest{}).RequestWith(ctx, admin.Broker(int(leader)))
			if ctx.Err() != nil {
				t.Fatalf("the partition is %q, want %q", got, want)
			}
			if err == nil && len(reply.Topics) > 0 {
				p := reply.Topics[0].Partitions[0]
				got = fmt.Sprint(p.Leader, p.Replicas, p.ISR)
			}
		}
	}
	move := func(replicas ...int32) {
		req := kmsg.AlterPartitionAssignmentsRequest{TimeoutMillis: 1000, AllowReplicationFactorChange: true, Topics: []kmsg.AlterPartitionAssignmentsRequestTopic{
			{Topic: "t", Partitions: []kmsg.AlterPartitionAssignmentsRequestTopicPartition{{Replicas: replicas}}},
		}}
		check(kerr.ErrorForCode(must(req.RequestWith(ctx, admin)).Topics[0].Partitions[0].ErrorCode))
	}
	write := func() {
		check(admin.BeginTransaction())
		check(admin.ProduceSync(ctx, kgo.StringRecord("v")).FirstErr())
		check(admin.EndTransaction(ctx, kgo.TryCommit))
	}
	write()
	move(3, 2)
	await(3, "3 [3 2 4] [2 3 4]")
	write()

	for rack, node := range map[string]int{"rack-1": 3, "rack-2": 2, "rack-3": 3, "rack-4": 4} {
		from := new(readFrom)
		consumer := connect(kgo.ConsumeTopics("t"), kgo.Rack(rack), kgo.WithHooks(from), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
		for read := 0; read < 2; {
			fetches := consumer.PollFetches(ctx)
			check(fetches.Err())
			read += fetches.NumRecords()
		}
		if from.records[node].Load() == 0 {
			t.Errorf("a consumer in %s read nothing from node %d", rack, node)
		}
		consumer.Close()
	}
}
