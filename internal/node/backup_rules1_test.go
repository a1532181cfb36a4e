package node

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/oncelog/oncelog/internal/shard"
)

// slowRouter takes a second to deliver anything.
type slowRouter struct{ shard.Router }

func (slowRouter) Send(context.Context, shard.ID, shard.Op, any) (any, error) {
	time.Sleep(time.Second)
	return nil, nil
}

func TestAPauseHoldsOnlyACoordinatorsOwnEntriesAndEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const coordinator, participant = 5, 6
		b := new(Node)
		router := pausingRouter{slowRouter{}, &b.txnPause, coordinator}
		send := func(to shard.ID) func() { return func() { _, _ = router.Send(t.Context(), to, nil, nil) } }
		pause := func(node shard.NodeID, on bool) func() {
			return func() { _, _ = b.pauseTxns(t.Context(), &pauseRequest{For: node, Pause: on}) }
		}
		takes := func(what string, want time.Duration, do func()) {
			began := time.Now()
			if do(); time.Since(began).Round(time.Second) != want {
				t.Errorf("%s took %v, want %v", what, time.Since(began), want)
			}
		}

		go send(coordinator)()
		synctest.Wait()
		takes("pausing with an entry under way", time.Second, pause(1, true))
		takes("a marker", time.Second, send(participant))
		pause(2, true)()
		pause(1, false)()
		takes("an entry, while a second backup never resumes", txnPauseMax+time.Second, send(coordinator))
		takes("an entry afterwards", time.Second, send(coordinator))
	})
}
