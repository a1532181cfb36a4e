package oncelog_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/oncelog/oncelog"
)

func ExampleIDSet() {
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	store, err := oncelog.Open(dir, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer store.Close()

	ctx := context.Background()
	emails, err := store.IDSet(ctx, "emails")
	if err != nil {
		log.Fatal(err)
	}
	for _, attempt := range []string{"attempt-1", "attempt-2"} {
		res, err := emails.Lock(ctx, attempt, "welcome-17")
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(attempt, res.Status[0])
		if res.Status[0] == oncelog.IDLocked {
			fmt.Println("sending the email")
			if _, err := emails.Commit(ctx, attempt, "welcome-17"); err != nil {
				log.Fatal(err)
			}
		}
	}
	// Output:
	// attempt-1 locked
	// sending the email
	// attempt-2 exists
}

func TestRacingWorkersShareOneNewIDSet(t *testing.T) {
	store, err := oncelog.Open(t.TempDir(), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	ctx := t.Context()
	var (
		workers sync.WaitGroup
		winners atomic.Int32
	)
	for w := range 8 {
		workers.Go(func() {
			set, err := store.EnsureIDSet(ctx, "jobs", oncelog.IDSetOptions{Shards: 2, LockTimeout: time.Hour})
			var res oncelog.IDResult
			if err == nil {
				res, err = set.Lock(ctx, fmt.Sprint(w), "job")
			}
			if err != nil {
				t.Error(err)
			} else if res.Status[0] == oncelog.IDLocked {
				winners.Add(1)
			}
		})
	}
	if workers.Wait(); winners.Load() != 1 {
		t.Fatalf("%d workers got the lock", winners.Load())
	}

	for _, opts := range []oncelog.IDSetOptions{{Shards: 3}, {Window: -1}, {LockTimeout: 8 * 24 * time.Hour}} {
		if _, err := store.EnsureIDSet(ctx, "jobs", opts); !errors.Is(err, oncelog.ErrInvalidSetting) {
			t.Errorf("%+v gives %v", opts, err)
		}
	}
	set, _ := store.IDSet(ctx, "jobs")
	if err := store.DeleteIDSet(ctx, "jobs"); err != nil {
		t.Fatal(err)
	}
	if _, err := set.Check(ctx, "", "job"); !errors.Is(err, oncelog.ErrIDSetNotFound) {
		t.Fatalf("a deleted set gives %v", err)
	}
	set, _ = store.IDSet(ctx, "jobs")
	if res, err := set.Check(ctx, "", "job"); err != nil || res.Status[0] != oncelog.IDOpen {
		t.Fatalf("a set made again gives %v, %v", res, err)
	}
}
