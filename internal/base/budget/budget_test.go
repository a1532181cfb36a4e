package budget

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const mib = 1 << 20

func TestAddressesTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(mib)
		first := b.Account("greedy").Reservation()
		if !first.Fit(2*mib) || b.Used() != mib {
			t.Fatalf("a reservation larger than the budget takes %d bytes", b.Used())
		}
		served := make(chan string)
		for _, address := range []string{"greedy", "greedy", "greedy", "other"} {
			go func() {
				reservation := b.Account(address).Reservation()
				defer reservation.Release()
				if reservation.Await(t.Context(), mib) == nil {
					served <- address
				}
			}()
			synctest.Wait()
		}
		early := first.Overstays()
		if time.Sleep(turn + 1); early || !first.Overstays() {
			t.Error("a reservation does not last one turn")
		}
		first.Release()
		got := []string{<-served, <-served, <-served, <-served}
		synctest.Wait()
		if !slices.Equal(got, []string{"greedy", "other", "greedy", "greedy"}) || b.Used() != 0 || len(b.lines) != 0 {
			t.Errorf("served %v, leaving %d bytes and %d lines", got, b.Used(), len(b.lines))
		}
	})
}

func TestAnAccountHasOneSmallReservationFree(t *testing.T) {
	b := New(mib)
	other, a := b.Account("other"), b.Account("a")
	all, one, two := other.Reservation(), a.Reservation(), a.Reservation()
	if !all.Fit(mib) || one.Fit(FreeBytes+1) || !one.Fit(FreeBytes) || two.Fit(1) {
		t.Error("with the budget spent, what fits is not one small reservation")
	}
	if one.Release(); !two.Fit(1) {
		t.Error("the free bytes were not given back")
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := one.Await(ctx, mib); err == nil || a.Holds() {
		t.Errorf("a cancelled wait gives %v", err)
	}
	if other.Close(); b.Used() != 0 {
		t.Errorf("a closed account leaves %d bytes", b.Used())
	}
}

func TestAWatchCutsOnlyAWriteThatIsInTheWayOrIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, cuts := New(mib), make(chan struct{}, 100)
		w := Watch{Account: b.Account("a"), Idle: time.Minute, Cut: func() { cuts <- struct{}{} }}
		reservation := w.Account.Reservation()
		reservation.Fit(mib)
		cutWithin := func(d time.Duration) bool {
			before := len(cuts)
			w.Start()
			time.Sleep(d)
			w.Stop()
			time.Sleep(time.Hour)
			return len(cuts) > before
		}
		if cutWithin(w.Idle-1) || !cutWithin(w.Idle+patience) {
			t.Error("alone, a write does not have the idle time")
		}
		go func() { _ = b.Take(t.Context(), 1) }()
		if cutWithin(patience-1) || !cutWithin(patience+1) {
			t.Error("in the way, a write does not have its patience")
		}
	})
}
