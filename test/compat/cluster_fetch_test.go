package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A fetch session that waits on an idle partition hears that its leader has changed, and that it is back.
func TestFetchSessionFollowsTheLeader(t *testing.T) {
	b := privateCluster(t)
	topic := b.topic(1)
	lead := func(replicas ...int32) {
		var move kadm.AlterPartitionAssignmentsReq
		move.Assign(topic, 0, replicas)
		eventually(t, func() error {
			moved, err := b.admin.AlterPartitionAssignments(b.ctx(), move)
			if err != nil {
				return err
			}
			return moved.Error()
		})
		b.awaitPartition(topic, func(p kadm.PartitionDetail) bool {
			_, _ = b.admin.ElectLeaders(b.ctx(), kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {0: {}}}) // The metadata shows the result.
			return p.Leader == replicas[0]
		})
	}
	lead(1, 2, 3)
	f := dial(b, nil).fetchSession(topic)
	awaitReply := func(want string, request func() *kmsg.FetchRequest) {
		t.Helper()
		eventually(t, func() error {
			got := f.send(request())
			return need(strings.HasSuffix(got, want), "the reply is %q, want %q", got, want)
		})
	}
	f.next(0, 0)
	awaitReply("the same session", func() *kmsg.FetchRequest { return f.request() })

	waiting := f.request()
	waiting.MinBytes, waiting.MaxWaitMillis = 1, int32(time.Hour.Milliseconds())
	reply := post(f.session, waiting)
	lead(2, 1, 3)
	if got := f.took(reply()); !strings.Contains(got, "NOT_LEADER") {
		t.Fatalf("the old leader answered %q", got)
	}
	b.write(topic, []event{{key: "k", value: "v"}})
	lead(1, 2, 3)
	awaitReply("partition 0 [0:k=v] end 1 start 0", func() *kmsg.FetchRequest { return f.request() })
}
