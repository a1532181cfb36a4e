package rest_test

import (
	"testing"

	"github.com/oncelog/oncelog"
)

func TestATopicsIDsOverHTTP(t *testing.T) {
	s := newSite(t, "t", oncelog.TopicOptions{Partitions: 6, Settings: map[string]string{"dedup.window.ms": "1h"}})
	const check, forget, post = "POST /v1/topics/t/ids/check", "POST /v1/topics/t/ids/forget", "POST /v1/topics/t/records?format=raw&id_field=s&id_field=n"
	s.answers(200, "", post, `{"s": "shop", "n": 1}`)
	s.answers(200, `{"ids":[{},{"stored":"`, check, `{"ids": ["shop", ["shop", "1"]]}`)
	s.answers(200, `{"ids":[{"stored":"`, forget, `{"ids": ["[\"shop\",\"1\"]"]}`)
	s.answers(200, `{"ids":[{},{}]}`, check, `{"ids_base64": ["/w==", "WyJzaG9wIiwiMSJd"]}`)
	s.answers(200, `{"ids":[]}`, check, `{"ids": []}`)
	for _, bad := range []string{`1`, `[]`, `["a", 1]`, `[["a"]]`, `{}`, `null`} {
		s.answers(400, "the ID at index 1 is neither", check, `{"ids": ["a", `+bad+`]}`)
	}
	s.answers(400, "", check, `{"ids": ["a", ["b"`)
	s.answers(400, "give either", forget, `{}`)
	s.answers(404, "", "POST /v1/topics/absent/ids/check", `{"ids": ["a"]}`)
}
