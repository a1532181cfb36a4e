package rest

import (
	"encoding/base64"
	"net/http"
	"strconv"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
	"github.com/oncelog/oncelog/internal/broker"
	"github.com/oncelog/oncelog/internal/machine/idset"
)

// idsBodyBytesMax holds the largest call in base64.
const idsBodyBytesMax = 160 << 20

// idRoutes returns a route for each operation on IDs, and Shackle's routes.
func idRoutes() []Route {
	list := []Route{
		{http.MethodPost, "/v1/topics/{topic}/ids/check", topicIDsRoute(false)},
		{http.MethodPost, "/v1/topics/{topic}/ids/forget", topicIDsRoute(true)},
	}
	for _, op := range idset.Ops {
		list = append(list, Route{http.MethodPost, "/v1/ids/{set}/" + op.String(), idsRoute(op)})
		if op.NeedsOwner() {
			list = append(list, Route{http.MethodPost, "/" + op.String(), shackleRoute(op)})
		}
	}
	return list
}

// idList is a JSON array of IDs. It stops at the first item that is wrong or one too
// many, so that a body of tiny items cannot take many times its size in memory.
type idList struct {
	ids     []string
	given   bool
	refusal error
}

// UnmarshalJSONFrom implements json.UnmarshalerFrom.
func (l *idList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return json.UnmarshalDecode(dec, new([]string)) // It fails, unless this is null.
	}
	l.given = true
	for {
		token, err := dec.ReadToken()
		switch kind := token.Kind(); {
		case err != nil || kind == ']':
			return err
		case kind == '[' && l.ids == nil:
			l.ids = []string{}
			continue
		case kind != '"':
			l.refusal = fault.New(fault.InvalidRequest, "the ID at index %d is not a string: put it in quotes", len(l.ids))
		case len(l.ids) == idset.IDsMax:
			l.refusal = idset.TooManyIDs()
		}
		if l.refusal != nil {
			return l.refusal
		}
		l.ids = append(l.ids, token.String())
	}
}

// firstRefusal prefers a list's own reason to the decoder's.
func firstRefusal(err error, lists ...*idList) error {
	for _, l := range lists {
		if l.refusal != nil {
			return l.refusal
		}
	}
	return err
}

// eitherIDs returns the IDs of whichever list a body has.
func eitherIDs(plain, inBase64 *idList, example string) ([]string, error) {
	if plain.given == inBase64.given {
		return nil, fault.New(fault.InvalidRequest, "give either ids or ids_base64; this route takes %s", example)
	}
	ids := plain.ids
	for i, encoded := range inBase64.ids {
		id, err := base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return nil, fault.New(fault.InvalidRequest, "the ID at index %d is not base64: %v", i, err)
		}
		ids = append(ids, string(id))
	}
	return ids, nil
}

func idsRoute(op idset.Op) handler {
	return func(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
		var body struct {
			IDs       idList `json:"ids"`
			Base64    idList `json:"ids_base64"`
			Owner     string `json:"owner"`
			TimeoutMs int64  `json:"timeout_ms"`
		}
		const example = `{"ids": ["a", "b"], "owner": "attempt-1"}`
		if err := readJSON(w, r, idsBodyBytesMax, &body, example); err != nil {
			return firstRefusal(err, &body.IDs, &body.Base64)
		}
		ids, err := eitherIDs(&body.IDs, &body.Base64, example)
		if err != nil {
			return err
		}
		call := &idset.Call{Op: op, IDs: ids, Owner: body.Owner, Timeout: settings.Millis(body.TimeoutMs)}
		reply, err := b.CallIDs(r.Context(), r.PathValue("set"), call)
		if err != nil {
			return err
		}
		answer := appendNumbers([]byte(`{"status":`), reply.Statuses)
		if len(reply.Flagged) > 0 && op == idset.Lock {
			answer = appendNumbers(append(answer, `,"retaken":`...), reply.Flagged)
		} else if len(reply.Flagged) > 0 {
			answer = appendNumbers(append(answer, `,"unlocked":`...), reply.Flagged)
		}
		return writeEncoded(w, append(answer, '}'))
	}
}

// shackleRoute serves Shackle's API: an array of IDs in, and an array of statuses out.
func shackleRoute(op idset.Op) handler {
	return func(b *broker.Broker, w http.ResponseWriter, r *http.Request) error {
		var body idList
		const example = `an array of strings, such as ["a", "b"]`
		if err := readJSON(w, r, idsBodyBytesMax, &body, example); err != nil {
			return firstRefusal(err, &body)
		}
		if !body.given {
			return fault.New(fault.InvalidRequest, "the body is null; this route takes %s", example)
		}
		call := &idset.Call{Op: op, IDs: body.ids, Ownerless: true, Bucket: r.Header.Get("Shackle-Bucket")}
		reply, err := b.CallIDs(r.Context(), broker.DefaultIDSet, call)
		if err != nil {
			return err
		}
		return writeEncoded(w, appendNumbers(nil, reply.Statuses))
	}
}

func appendNumbers[N ~uint8 | ~int](dst []byte, numbers []N) []byte {
	dst = append(dst, '[')
	for i, n := range numbers {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = strconv.AppendInt(dst, int64(n), 10)
	}
	return append(dst, ']')
}

// writeEncoded is writeJSON for what is JSON already.
func writeEncoded(w http.ResponseWriter, encoded []byte) error {
	setContentType(w, "application/json")
	w.Header().Set("Content-Length", strconv.Itoa(len(encoded)+1))
	_, _ = w.Write(append(encoded, '\n'))
	return nil
}
