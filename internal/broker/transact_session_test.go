package broker

import (
	"testing"

	"github.com/oncelog/oncelog/internal/model/record"
	"github.com/oncelog/oncelog/internal/node"
	"github.com/oncelog/oncelog/internal/security/acl"
	"github.com/oncelog/oncelog/internal/testkit/memfs"
)

func TestACommitNeverCallsACommittedTransactionAborted(t *testing.T) {
	b, err := open(node.Config{Dir: "data", FS: memfs.New()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.node.Close()
	topic, _, err := b.CreateTopic(t.Context(), NewTopic{Name: "t", Partitions: 1, Replicas: Default})
	if err != nil {
		t.Fatal(err)
	}
	ann := acl.WithPrincipal(t.Context(), &acl.Principal{User: "ann"})
	bob := acl.WithPrincipal(t.Context(), &acl.Principal{User: "bob"})
	prepare := func() PreparedTxn {
		prepared, _, err := b.PrepareTxn(ann, 7, []TxnAppend{{Topic: topic, Records: []record.Record{{Value: []byte("a")}}}}, nil)
		if err != nil {
			t.Fatal(err)
		}
		return prepared
	}

	first := prepare()
	if committed, err := b.CommitTxn(bob, first); committed || err == nil {
		t.Fatalf("another user's commit gave %v, %v", committed, err)
	}
	if err := b.AbortSession(bob, first.Session); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		if committed, err := b.CommitTxn(ann, first); !committed || err != nil {
			t.Fatalf("the commit gave %v, %v", committed, err)
		}
	}

	second := prepare() // as a late copy of the first request would
	if err := b.AbortSession(ann, second.Session); err != nil {
		t.Fatal(err)
	}
	if committed, err := b.CommitTxn(ann, second); committed || err != nil {
		t.Errorf("the commit of an aborted transaction gave %v, %v", committed, err)
	}
	if committed, err := b.CommitTxn(ann, first); !committed && err == nil {
		t.Error("a committed transaction was reported as aborted, so its client would write it again")
	}
}
