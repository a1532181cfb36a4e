package client_test

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/client"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestIDSetsActAlikeNearAndFar(t *testing.T) {
	for name, store := range map[string]*oncelog.Store{"library": openLibrary(t), "client": dialAddress(t, oncelogtest.Start(t).URL())} {
		t.Run(name, func(t *testing.T) {
			ctx := t.Context()
			set, err := store.EnsureIDSet(ctx, "s", oncelog.IDSetOptions{Shards: 2, LockTimeout: time.Hour})
			succeed(t, err)
			show := func(res oncelog.IDResult, err error) string {
				t.Helper()
				succeed(t, err)
				return fmt.Sprint(res)
			}
			got := []string{show(set.Lock(ctx, "one", "a", "\xff\x00")), show(set.LockFor(ctx, "one", time.Nanosecond, "c"))}
			for show(set.Check(ctx, "", "c")) != "{[open] [] []}" {
				time.Sleep(time.Millisecond)
			}
			got = append(got,
				show(set.Lock(ctx, "two", "a", "c")), show(set.Commit(ctx, "one", "a", "c")),
				show(set.Rollback(ctx, "one", "a", "\xff\x00")), show(set.Forget(ctx, "", "a")), show(set.Check(ctx, "", "a", "c")))
			const want = "{[locked locked] [] []} {[locked] [] []} {[busy locked] [1] []} {[exists exists] [] [1]} " +
				"{[exists open] [] []} {[open] [] []} {[open exists] [] []}"
			if strings.Join(got, " ") != want {
				t.Fatalf("got  %s\nwant %s", strings.Join(got, " "), want)
			}
			if _, err := set.Lock(ctx, "one", "a", ""); err == nil || !strings.Contains(err.Error(), "index 1") {
				t.Fatalf("an empty ID gives %v", err)
			}
			succeed(t, store.DeleteIDSet(ctx, "s"))
			failWith(t, oncelog.ErrIDSetNotFound, errorOf(set.Check(ctx, "", "a")))
		})
	}
}

// BenchmarkLockThenCommit is for profiles: client and server share the process. bench/ has the figures.
func BenchmarkLockThenCommit(b *testing.B) {
	c, err := client.Dial(oncelogtest.Start(b).URL())
	if err != nil {
		b.Fatal(err)
	}
	defer c.Close()
	set, err := c.IDSet(b.Context(), "s")
	if err != nil {
		b.Fatal(err)
	}
	var batches atomic.Int64
	b.SetParallelism(2)
	b.RunParallel(func(pb *testing.PB) {
		for ids := make([]string, 1000); pb.Next(); {
			owner := fmt.Sprintf("%028d", batches.Add(1))
			for i := range ids {
				ids[i] = owner + strconv.Itoa(i)
			}
			_, lockErr := set.Lock(b.Context(), owner, ids...)
			if _, err := set.Commit(b.Context(), owner, ids...); err != nil || lockErr != nil {
				b.Error(lockErr, err)
			}
		}
	})
}
