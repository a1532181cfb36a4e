package oncelog_test

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/oncelog/oncelog"
)

func ExampleQueue_Work() {
	ctx, dir := context.Background(), must(os.MkdirTemp("", "oncelog"))
	defer os.RemoveAll(dir)
	store := must(oncelog.Open(dir, nil))
	defer store.Close()
	signups := must(store.EnsureTopic(ctx, "signups", oncelog.TopicOptions{}))
	must(signups.Append(ctx, oncelog.Record{Value: []byte("ann@example.com")}, oncelog.Record{Value: []byte{}}))

	welcome := must(signups.Queue(ctx, "welcome"))
	err := welcome.Work(ctx, 8, func(_ context.Context, job oncelog.Job) error {
		if len(job.Value) == 0 {
			return oncelog.Reject(errors.New("no address"))
		}
		fmt.Printf("welcome, %s\n", job.Value)
		return nil
	}, oncelog.UntilIdle(), oncelog.OnError(func(error) {}))
	if err != nil {
		panic(err)
	}
	for dead, err := range welcome.Dead(ctx) {
		fmt.Println("dead:", dead.Offset, dead.Reason, err)
	}
	// Output:
	// welcome, ann@example.com
	// dead: 1 no address <nil>
}
