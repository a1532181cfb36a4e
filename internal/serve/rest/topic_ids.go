package rest

import (
	"net/http"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/oncelog/oncelog/internal/base/eventid"
	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
	"github.com/oncelog/oncelog/internal/model/record"
)

// topicIDList is an idList in which an item may also be an array of an ID's parts.
type topicIDList struct{ idList }

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (l *topicIDList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return l.idList.UnmarshalJSONFrom(dec)
	}
	l.given = true
	_, err := dec.ReadToken()
	for err == nil && dec.PeekKind() != ']' {
		if len(l.ids) == idset.IDsMax {
			l.refusal = idset.TooManyIDs()
			return l.refusal
		}
		err = l.readID(dec)
	}
	if err == nil {
		_, err = dec.ReadToken()
	}
	return err
}

func (l *topicIDList) readID(dec *jsontext.Decoder) (err error) {
	var parts idList
	switch dec.PeekKind() {
	case '[':
		err = parts.UnmarshalJSONFrom(dec)
	case '"':
		parts.ids = make([]string, 1)
		err = json.UnmarshalDecode(dec, &parts.ids[0])
	default:
		_, err = dec.ReadToken()
	}
	if parts.refusal != nil || err == nil && (len(parts.ids) == 0 || len(parts.ids) > eventid.PartsMax) {
		l.refusal = fault.New(fault.InvalidRequest, "the ID at index %d is neither a string nor an array of 1 to %d strings: put numbers in quotes", len(l.ids), eventid.PartsMax)
		return l.refusal
	}
	l.ids = append(l.ids, eventid.JoinStrings(parts.ids))
	return err
}

func topicIDsRoute(forget bool) handler {
	return func(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
		var body struct {
			IDs    topicIDList `json:"ids"`
			Base64 idList      `json:"ids_base64"`
		}
		const example = `{"ids": ["a", ["source", "b"]]}`
		if err := readJSON(w, r, idsBodyBytesMax, &body, example); err != nil {
			return firstRefusal(err, &body.IDs.idList, &body.Base64)
		}
		ids, err := eitherIDs(&body.IDs.idList, &body.Base64, example)
		if err != nil {
			return err
		}
		memories, err := b.TopicIDs(r.Context(), r.PathValue("topic"), "", ids, forget)
		if err != nil {
			return err
		}
		answer, err := json.Marshal(map[string][]record.IDMemory{"ids": memories})
		if err != nil {
			return err
		}
		return writeEncoded(w, answer)
	}
}
