package client_test

import (
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestATopicsIDsAreCheckedAndForgotten(t *testing.T) {
	for name, store := range map[string]*oncelog.Store{"library": openLibrary(t), "client": dialAddress(t, oncelogtest.Start(t).URL())} {
		t.Run(name, func(t *testing.T) {
			ctx, id := t.Context(), oncelog.JoinID(`a"b`, "17")
			settings := map[string]string{"dedup.window.ms": "1h", "dedup.id": "json:source,json:id"}
			topic, err := store.CreateTopic(ctx, "t", oncelog.TopicOptions{Partitions: 6, Settings: settings})
			succeed(t, err)
			event := oncelog.Record{Value: []byte(`{"id": 17, "source": "a\"b"}`)}
			succeed(t, errorOf(topic.Append(ctx, event)))
			found, err := topic.CheckIDs(ctx, id, oncelog.JoinID("a", "17"))
			if err != nil || time.Since(found[0].Stored).Abs() > time.Hour || found[1] != (oncelog.IDMemory{}) {
				t.Fatalf("checking gave %+v, %v", found, err)
			}
			if found, err = topic.ForgetIDs(ctx, id); err != nil || found[0].Stored.IsZero() {
				t.Fatalf("forgetting gave %+v, %v", found, err)
			}
			if results, err := topic.Append(ctx, event); err != nil || results[0].Duplicate {
				t.Fatalf("a forgotten event gave %+v, %v", results, err)
			}
			succeed(t, store.DeleteTopic(ctx, "t"))
			succeed(t, errorOf(store.CreateTopic(ctx, "t", oncelog.TopicOptions{Settings: settings})))
			failWith(t, oncelog.ErrTopicNotFound, errorOf(topic.ForgetIDs(ctx, id)))
		})
	}
}
