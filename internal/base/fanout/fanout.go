package fanout

import (
	"context"
	"sync"
	"sync/atomic"
)

// widthMax bounds the calls that Each has under way at a time.
const widthMax = 64

// Each calls do for every item, widthMax at a time, and returns the error of the
// first item that had one. A failure does not stop the others.
func Each[T any](ctx context.Context, items []T, do func(ctx context.Context, i int, item T) error) error {
	if len(items) == 1 {
		return do(ctx, 0, items[0])
	}
	var (
		next    atomic.Int64
		workers sync.WaitGroup
		mu      sync.Mutex
		failed  = len(items)
		failure error
	)
	for range min(len(items), widthMax) {
		workers.Go(func() {
			for i := int(next.Add(1) - 1); i < len(items); i = int(next.Add(1) - 1) {
				if err := do(ctx, i, items[i]); err != nil {
					mu.Lock()
					if i < failed {
						failed, failure = i, err
					}
					mu.Unlock()
				}
			}
		})
	}
	workers.Wait()
	return failure
}
