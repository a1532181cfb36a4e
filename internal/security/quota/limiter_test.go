package quota

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func expectOwed(t *testing.T, what string, got, want time.Duration) {
	t.Helper()
	if (got - want).Abs() > time.Millisecond {
		t.Errorf("%s: owes %v, want %v", what, got, want)
	}
}

func TestWhoSharesAQuota(t *testing.T) {
	for _, c := range []struct {
		entity                 Entity
		otherID, otherUsersApp bool // whether they share with alice's app
	}{
		{Entity{alice, app}, false, false}, {Entity{alice, each}, false, false}, {Entity{alice, none}, true, false},
		{Entity{each, app}, false, false}, {Entity{each, each}, false, false}, {Entity{each, none}, true, false},
		{Entity{none, app}, false, true}, {Entity{none, each}, false, true},
	} {
		synctest.Test(t, func(t *testing.T) {
			l, table := new(Limiter), set(t, nil, c.entity.User, c.entity.Client, Produce, 100)
			first, otherID, otherUser := l.Client(table, "alice", "app"), l.Client(table, "alice", "x"), l.Client(table, "bob", "app")
			expectOwed(t, "the first", first.ChargeBytes(Produce, 300), 2*time.Second)
			if otherID.Owed(Produce) > 0 != c.otherID || otherUser.Owed(Produce) > 0 != c.otherUsersApp {
				t.Errorf("%+v: another ID owes %v, and another user %v", c.entity, otherID.Owed(Produce), otherUser.Owed(Produce))
			}
		})
	}
}

func TestMadeUpClientIDsDoNotEscapeAUsersQuota(t *testing.T) {
	for _, user := range []Name{alice, each} {
		whole := set(t, nil, user, none, Produce, 100)
		for _, table := range []Table{whole, set(t, whole, user, each, Produce, 50), set(t, whole, none, each, Produce, 5000)} {
			synctest.Test(t, func(t *testing.T) {
				l, owed := new(Limiter), time.Duration(0)
				for i := range 1000 {
					owed = new(l.Client(table, "alice", strconv.Itoa(i))).ChargeBytes(Produce, 10)
				}
				expectOwed(t, "the last", owed, 100*time.Second-Burst)
			})
		}
	}
}

func TestBucketsAreBoundedAndNoDebtIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, table := new(Limiter), set(t, nil, each, each, Produce, 100)
		charge := func(user, id string, n int) time.Duration {
			return new(l.Client(table, user, id)).ChargeBytes(Produce, n)
		}
		charge("debtor", "app", 100_100)
		for i := range BucketsMax {
			charge("alice", strconv.Itoa(i), 1)
		}
		if charge("alice", "one more", 1) == 0 || charge("bob", "app", 1) != 0 {
			t.Error("a user's further client IDs must share a bucket, and only with each other")
		}
		for i := range BucketsMax {
			charge(strconv.Itoa(i), "app", 1)
		}
		if n := l.Stats().Buckets; n > BucketsMax {
			t.Errorf("there are %d buckets", n)
		}
		time.Sleep(10 * time.Second)
		expectOwed(t, "the debtor", charge("debtor", "app", 0), 990*time.Second)
		time.Sleep(time.Hour)
		if n := l.Stats().Buckets; n != 0 {
			t.Errorf("%d full buckets are kept", n)
		}
	})
}

func TestRequestTimeLeavesOutWaitsAndLocksNobodyOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := new(Limiter).Client(set(t, nil, each, none, Request, 10), "", "")
		_, watch := StartStopwatch(t.Context(), c)
		watch.Stop()
		time.Sleep(time.Minute)
		watch.Resume()
		time.Sleep(300 * time.Millisecond)
		watch.Stop()
		expectOwed(t, "after 300 ms at 10%", c.Owed(Request), 3*time.Second-Burst)
		expectOwed(t, "after an hour's work", c.ChargeTime(time.Hour), requestDebtMax)
	})
}
