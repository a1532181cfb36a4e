package rest

import (
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/oncelog/oncelog/internal/base/fault"
	"github.com/oncelog/oncelog/internal/base/settings"
)

// readBody returns a request's body, unzipped if need be, and refuses one of more than bytesMax.
func readBody(w http.ResponseWriter, r *http.Request, bytesMax int64) ([]byte, error) {
	tooLarge := func() error {
		return fault.New(fault.RequestTooLarge, "the body is over this route's limit of %s: send it in several requests", settings.FormatSize(bytesMax))
	}
	if r.ContentLength > bytesMax {
		return nil, tooLarge()
	}
	source := http.MaxBytesReader(w, r.Body, bytesMax)
	switch encoding := strings.ToLower(r.Header.Get("Content-Encoding")); encoding {
	case "", "identity":
	case "gzip":
		unzipped, err := gzip.NewReader(source)
		if err != nil {
			return nil, fault.New(fault.InvalidRequest, "the body is not gzip, as its Content-Encoding says: %v", err)
		}
		source = http.MaxBytesReader(w, unzipped, bytesMax)
	default:
		return nil, fault.New(fault.Unsupported, "Content-Encoding %q is not supported: send gzip or none", encoding)
	}
	// Nothing is set aside on the word of a Content-Length, which costs a client nothing to send.
	body, err := io.ReadAll(source)
	if err != nil {
		if _, over := errors.AsType[*http.MaxBytesError](err); over {
			return nil, tooLarge()
		}
		return nil, fault.New(fault.InvalidRequest, "cannot read the body: %v", err)
	}
	return body, nil
}

// readJSON decodes a body of at most bytesMax into v, which has encoding/json's tags. It refuses unknown
// and repeated fields and text that is not UTF-8, naming the place and showing the example.
func readJSON(w http.ResponseWriter, r *http.Request, bytesMax int64, v any, example string) error {
	body, err := readBody(w, r, bytesMax)
	if err != nil {
		return err
	}
	err = json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), v, json.RejectUnknownMembers(true))
	if err == nil {
		return nil
	}
	problem := "the body is not valid JSON: " + strings.TrimPrefix(err.Error(), "jsontext: ")
	if wrong, ok := errors.AsType[*json.SemanticError](err); ok {
		switch place := string(wrong.JSONPointer); {
		case errors.Is(err, json.ErrUnknownName):
			problem = "unknown field " + place
		case place == "":
			problem = "the body is the wrong kind of JSON value"
		default:
			problem = "the value at " + place + " is of the wrong type or out of range"
		}
	}
	return fault.New(fault.InvalidRequest, "%s; this route takes %s", problem, example)
}

// readQuery returns a request's parameters, and refuses a repeated one or one that is not among known.
func readQuery(r *http.Request, known ...string) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, fault.New(fault.InvalidRequest, "cannot read the query: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(query)) {
		if !slices.Contains(known, name) {
			return nil, fault.New(fault.InvalidRequest, "unknown parameter %q: this route takes %s", name, strings.Join(known, ", "))
		}
		if len(query[name]) > 1 && name != "id_field" && name != "id_header" { // Each of those gives a part of one ID.
			return nil, fault.New(fault.InvalidRequest, "the parameter %s is given more than once", name)
		}
	}
	return query, nil
}

// numberParameter returns a parameter that is a whole number of at most so many bits, or absent.
func numberParameter(query url.Values, name string, absent int64, bits int) (int64, error) {
	if !query.Has(name) {
		return absent, nil
	}
	n, err := strconv.ParseUint(query.Get(name), 10, bits)
	if err != nil {
		return 0, fault.New(fault.InvalidRequest, "%s must be a whole number from 0 up, not %.40q", name, query.Get(name))
	}
	return int64(n), nil
}

// switchParameter returns a parameter that is true or false. Its name alone means true.
func switchParameter(query url.Values, name string) (bool, error) {
	if query.Get(name) == "" {
		return query.Has(name), nil
	}
	on, err := strconv.ParseBool(query.Get(name))
	if err != nil {
		return false, fault.New(fault.InvalidRequest, "%s must be true or false, not %.40q", name, query.Get(name))
	}
	return on, nil
}
