package rest_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"testing"

	"connectrpc.com/connect"

	"github.com/oncelog/oncelog"
	oncelogv1 "github.com/oncelog/oncelog/api/oncelog/v1"
	"github.com/oncelog/oncelog/api/oncelog/v1/oncelogv1connect"
)

const (
	readCursor = "GET /v1/cursors/c/records?topic=t"
	ackCursor  = "POST /v1/cursors/c/ack"
	threeOld   = `[{"value":"old0"},{"value":"old1"},{"value":"old2"}]`
)

// epoch reads the cursor, and returns the epoch of the first record.
func (s *site) epoch() string {
	s.t.Helper()
	var first struct{ Epoch string }
	res := s.open(readCursor, "")
	if err := json.NewDecoder(res.Body).Decode(&first); err != nil || first.Epoch == "" || first.Epoch != res.Header.Get("Oncelog-Epoch") {
		s.t.Fatalf("the record has epoch %q and the header %q: %v", first.Epoch, res.Header.Get("Oncelog-Epoch"), err)
	}
	return first.Epoch
}

func ackThrough(offset int, epoch string) string {
	return fmt.Sprintf(`{"topic":"t","through":%d,"epoch":%q}`, offset, epoch)
}

func (s *site) cursors() oncelogv1connect.CursorServiceClient {
	return oncelogv1connect.NewCursorServiceClient(http.DefaultClient, s.srv.URL())
}

func (s *site) seekToStart() {
	s.t.Helper()
	req := &oncelogv1.SeekCursorRequest{Cursor: &oncelogv1.CursorRef{Name: "c", Topic: "t"}, To: "earliest"}
	if _, err := s.cursors().SeekCursor(s.t.Context(), req); err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) makeTopicAgain() {
	s.t.Helper()
	if err := s.srv.Store().DeleteTopic(s.t.Context(), "t"); err != nil {
		s.t.Fatal(err)
	}
	s.answers(200, "", post, `[{"value":"new0"},{"value":"new1"},{"value":"new2"},{"value":"new3"}]`)
}

func TestALateAcknowledgementUndoesNoSeek(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{})
	s.answers(200, "", post, threeOld)
	for range 2 { // The cursor does not exist at first.
		late := s.epoch()
		s.answers(200, `"position":1`, ackCursor, ackThrough(0, late))
		s.answers(200, "old2", readCursor+"&from=2&epoch="+late, "")
		s.seekToStart()
		s.answers(409, "moved", ackCursor, ackThrough(2, late))
		s.answers(409, "moved", readCursor+"&from=2&epoch="+late, "")
		s.answers(200, "old0", readCursor, "")
	}
	s.answers(400, "not an epoch", ackCursor, ackThrough(0, "7"))
	s.answers(400, "not an epoch", ackCursor, ackThrough(0, ""))
	s.answers(200, `"position":2`, ackCursor, `{"topic":"t","through":1}`)
	s.answers(200, `"offset":3`, post, s.answers(200, "old2", readCursor, "")) // What was read can be sent back.
}

func TestOffsetsOfADeletedTopicSkipNothingInItsNamesake(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{})
	s.answers(200, "", post, threeOld)
	epoch, topicID := s.epoch(), s.open(get, "").Header.Get("Oncelog-Topic-Id")
	events := s.answers(200, "old2", get, "", "Accept", "text/event-stream")
	eventID := regexp.MustCompile(`id: (.*0:2)\n`).FindStringSubmatch(events)[1]
	s.answers(200, "old2", get, "", "Accept", "text/event-stream", "Last-Event-ID", eventID)
	s.answers(200, "old2", get+"?from=2&topic_id="+topicID, "")

	s.makeTopicAgain()
	s.answers(404, "deleted", get, "", "Accept", "text/event-stream", "Last-Event-ID", eventID)
	s.answers(404, "deleted", get+"?from=2&topic_id="+topicID, "")
	s.answers(404, "deleted", ackCursor, ackThrough(2, epoch))
	s.answers(200, "new0", readCursor, "")
}

func TestGRPCReadsNameTheirTopicAndSeek(t *testing.T) {
	s, ctx := newSite(t, "t", oncelog.TopicOptions{}), t.Context()
	s.answers(200, "", post, threeOld)
	for want, move := range map[connect.Code]func(){connect.CodeFailedPrecondition: s.seekToStart, connect.CodeNotFound: s.makeTopicAgain} {
		ref := &oncelogv1.CursorRef{Name: "c", Topic: "t"}
		read, err := s.cursors().ReadCursor(ctx, &oncelogv1.ReadCursorRequest{Cursor: ref})
		if err != nil {
			t.Fatal(err)
		}
		ref.TopicId, ref.Epoch = read.TopicId, read.Epoch
		if _, err := s.cursors().AckCursor(ctx, &oncelogv1.AckCursorRequest{Cursor: ref, Offsets: []int64{1}}); err != nil {
			t.Fatal(err)
		}
		move()
		if _, err := s.cursors().AckCursor(ctx, &oncelogv1.AckCursorRequest{Cursor: ref, Through: new(int64(2))}); connect.CodeOf(err) != want {
			t.Errorf("a late acknowledgement gave %v, want %v", err, want)
		}
		s.answers(200, `"offset":0`, readCursor, "")
	}
}
