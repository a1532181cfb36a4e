package client_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/oncelog/oncelog"
	"github.com/oncelog/oncelog/oncelogtest"
)

func TestAnAbandonedAcknowledgementUndoesNoSeek(t *testing.T) {
	ctx := t.Context()
	direct := startRelay(t, oncelogtest.Start(t)).Config.Handler
	impatient, giveUp := context.WithCancel(ctx)
	held := make(chan *http.Request, 1)
	slow := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.HasSuffix(req.URL.Path, "/AckCursor") || impatient.Err() != nil {
			direct.ServeHTTP(w, req)
			return
		}
		body, _ := io.ReadAll(req.Body)
		late := req.Clone(ctx)
		late.Body = io.NopCloser(bytes.NewReader(body))
		held <- late
		giveUp()
		panic(http.ErrAbortHandler)
	}))
	t.Cleanup(slow.Close)

	topic, err := dialAddress(t, slow.URL).CreateTopic(ctx, "t", oncelog.TopicOptions{})
	succeed(t, err)
	s := cursorStory{T: t, name: "c", log: topic.Partition(0)}
	succeed(t, errorOf(s.log.Append(ctx, valued("0", "1", "2")...)))
	c := s.open()
	s.gives(c, 1, "0")
	if c.MarkDelete(impatient, 0) == nil {
		t.Fatal("an acknowledgement that never arrived succeeded")
	}
	succeed(t, c.Seek(ctx, oncelog.Earliest()))
	answer := httptest.NewRecorder()
	if direct.ServeHTTP(answer, <-held); !strings.Contains(answer.Body.String(), "has been moved") {
		t.Errorf("the late acknowledgement was answered %d %q", answer.Code, answer.Body)
	}
	s.owes(c, 0, 3, 0)
	succeed(t, c.MarkDelete(ctx, 1))
	s.owes(c, 2, 1, 0)
}
