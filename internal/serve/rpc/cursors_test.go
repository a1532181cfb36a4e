package rpc_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestALimitedListHasTheCursorsFurthestBehind(t *testing.T) {
	ctx, srv := t.Context(), oncelogtest.Start(t)
	check := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	topic, err := srv.Store().CreateTopic(ctx, "t", oncelog.TopicOptions{})
	check(topic, err)
	check(nil, topic.Alter(ctx, map[string]string{"retention.cursors": "wait"}))
	check(topic.Append(ctx, make([]oncelog.Record, 4)...))
	for name, offset := range map[string]int64{"mail-a": 3, "Mail-b": 1, "mail-c": 4, "search": 0} {
		check(topic.Partition(0).Cursor(ctx, name, oncelog.StartAt(oncelog.AtOffset(offset))))
	}
	cursors := oncelogv1connect.NewCursorServiceClient(http.DefaultClient, srv.URL())
	for want, req := range map[string]*oncelogv1.ListCursorsRequest{
		"4, lag 8: Mail-b mail-a mail-c search!": {},
		"4, lag 8: Mail-b search!":               {Limit: 2},
		"3, lag 4: Mail-b mail-a":                {Limit: 2, NameContains: "MAIL"},
	} {
		res, err := cursors.ListCursors(ctx, req)
		check(res, err)
		got := fmt.Sprintf("%d, lag %d:", res.Count, res.Lag)
		for _, c := range res.Cursors {
			if got += " " + c.Name; c.Positions[0].Slowest {
				got += "!"
			}
		}
		if got != want {
			t.Errorf("%v gave %q, want %q", req, got, want)
		}
	}
}
