use std::io::Write;
use std::ops::ControlFlow;

use super::*;

fn parse(name: &str, text: impl AsRef<[u8]>, dialect: &Dialect) -> Result<Vec<(u32, u32)>> {
    let mut trace = Trace::parse(text.as_ref(), Path::new(name), dialect)?;
    let mut requests = Vec::new();
    trace.replay(|chunk| {
        requests.extend(chunk.iter().map(|access| (access.key, access.size)));
        ControlFlow::Continue(())
    })?;
    Ok(requests)
}

fn plain(name: &str, text: impl AsRef<[u8]>) -> Vec<(u32, u32)> {
    parse(name, text, &Dialect::default()).unwrap()
}

fn refusal(name: &str, text: impl AsRef<[u8]>) -> String {
    format!("{:#}", parse(name, text, &Dialect::default()).unwrap_err())
}

fn packed(text: &str, format: Packing) -> Vec<u8> {
    let mut bytes = Vec::new();
    let writer = niffler::get_writer(Box::new(&mut bytes), format, niffler::Level::One);
    writer.unwrap().write_all(text.as_bytes()).unwrap();
    bytes
}

/// The name of a file changes nothing that its content settles.
const NAMES: [&str; 6] = ["t", "t.txt", "t.csv", "t.tsv.gz", "t.lis", "t.bin"];
const PACKINGS: [Packing; 3] = [Packing::Gzip, Packing::Lzma, Packing::Zstd];
const UNSIZED: [(u32, u32); 3] = [(0, 0), (1, 0), (0, 0)];
const SIZED: [(u32, u32); 3] = [(0, 10), (1, 20), (0, 10)];

#[test]
fn untidy_files_read_like_clean_ones() {
    for text in [
        "7\n8\n7",
        "# c\r7\r8\r7\r",
        "7\r\n8\r\n7",
        "\u{feff}7\n8\n7\n",
        "page\n7\n8\n7\n",
        "Key\na\nb\na\n",
        "id\nb\nid\n",
        "# it's \"quoted\n\n7\n \r\n  # aside\n8 \n7\n# end",
        "a\n\"é, b\na\n",
        "\"key\"\n\"a b\"\n\"a,b\"\n\"a b\"\n",
        "BZ1\nBZ2\nBZ1\n",
        "{0a-1b}\n{0a-1c}\n{0a-1b}\n",
    ] {
        assert_eq!(plain("t.txt", text), UNSIZED, "{text:?}");
    }
    let utf16: Vec<u8> = "\u{feff}a\r\nb\r\na".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(plain("t.txt", utf16), UNSIZED);
    assert_eq!(plain("t.txt", b"\xe8\n\xe9\n\xe8\n"), UNSIZED);
    assert_eq!(plain("t.txt", "7\n7"), [(0, 0); 2]);
}

#[test]
fn packed_files_are_known_by_their_content() {
    for format in PACKINGS {
        assert_eq!(plain("t.txt", packed("a\nb\na\n", format)), UNSIZED, "{format:?}");
        let whole = packed(&"a,1\n".repeat(100_000), format);
        assert!(parse("t", &whole[..whole.len() - 4], &Dialect::default()).is_err(), "{format:?}");
        let joined = [packed("a\nb\n", format), packed("a\n", format)].concat();
        assert_eq!(plain("t", joined), UNSIZED, "{format:?}");
    }
}

#[test]
fn columns_are_found_by_their_headings() {
    for text in [
        "a,10\nb,20\na,10\n",
        "key,size\r\na,10\r\nb,20\r\na,10\r\n",
        "time;Size;Object ID;\n1;10;a,x;\n;;;\n2;20;a,y;\n3;10;a,x;\n",
        "# time, object, size\n1, a, 10\n2, b, 20\n3, a, 10\n",
        "\"a,1\",\"10\"\r\n\"a,2\",\"20\"\r\n\"a,1\",10",
        "\"a\",\"10\",\n\"b\",20.0,\na,10,\n",
        "# time,key,size,\n1,a,10,\n2,b,20,\n3,a,10,\n",
        "name\tbytes\na\t10\nb\t20\na\t10\n",
        "time,key,size\n0,u:7,10\n1,u:8,20\n2,u:7,10\n",
        "time|key|size\n0|u 7|10\n1|u 8|20\n2|u 7|10\n",
        "time  key  size\n   0  u:7    10\n   1  u:8    20\n   2  u:7    10\n",
        "a,x;10\na,y;20\na,x;10\n",
        "{\"key\": \"é\", \"size\": 10}\n{\"size\":20,\"key\":7,\"x\":[1]}\n{\"key\":\"\\u00e9\",\"size\":10}",
    ] {
        for name in NAMES {
            assert_eq!(plain(name, text), SIZED, "{name}: {text:?}");
        }
    }
}

#[test]
fn a_key_that_cannot_be_told_is_asked_for() {
    let log = |page| {
        format!("::1 - - [02/Jan/2027:10:00:00 +0000] \"GET /{page}, \\\" x\" 200 {page}0\n")
    };
    for (text, key, size) in [
        ("0,q:a,10,get\n1,q:b,20,get\n2,q:a,10,get\n", "2", Some("3")),
        ("1700000000,7\n1700000001,8\n1700000002,7\n", "2", None),
        ("1700000000,7\n1700000000,8\n1700000000,7\n", "2", None),
        ("2027-01-02T10:00:00,7\n2027-01-02T10:00:01,8\n2027-01-02T10:00:02,7\n", "2", None),
        ("GET,7\nGET,8\nGET,7\n", "2", None),
        ("x,a\ny,b\nz,a\n", "2", None),
        ("t1   a\nt2   b\nt3  a\n", "2", None),
        ("row,id,url\n1,1,/a\n2,2,/b\n3,3,/a\n", "url", None),
        (&[1, 2, 1].map(log).concat(), "6", Some("8")),
        ("{\"t\":1,\"user\":7}\n{\"t\":2,\"user\":8}\n{\"t\":3,\"user\":7}\n", "user", None),
    ] {
        let dialect = Dialect {
            key_column: vec![key.to_owned()],
            size_column: size.map(str::to_owned),
            ..Dialect::default()
        };
        for name in NAMES {
            assert!(refusal(name, text).contains("with --key-column"), "{name}: {text:?}");
            let expected = if size.is_some() { SIZED } else { UNSIZED };
            assert_eq!(parse(name, text, &dialect).unwrap(), expected, "{name}: {text:?}");
        }
    }
    assert!(refusal("t.txt", "5 2 0 0\n5 1 0 1\n").contains("--format lis"));
}

#[test]
fn a_size_that_is_not_known_is_the_last_that_was() {
    let text = "url,bytes\n/a,0\n/a,9000\n/a,-\n/b,\n/a,NULL\n/a,50\n";
    assert_eq!(plain("t", text), [(0, 0), (0, 9000), (0, 9000), (1, 0), (0, 9000), (0, 50)]);
    let unread = Dialect { ignores_sizes: true, ..Dialect::default() };
    assert_eq!(parse("t", "url,bytes\n/a,1 kB\n/b,2 kB\n/a,1 kB\n", &unread).unwrap(), UNSIZED);
}

#[test]
fn input_that_never_ends_a_request_is_refused() {
    for (start, filler, message) in [
        ("", 0, "line 1 is not text"),
        ("a\nb\n", b'c', "line 3: no request ends within 4 MiB"),
        ("a\nb\n#", b'c', "line 3: no request ends within 4 MiB"),
        ("a,1\nb,2\na,1\n", b',', "line 4: no request ends within 4 MiB"),
        ("a,1\nb,2\na,1\n\"c", b'\n', "no request ends within 4 MiB"),
        ("a,1\nb,2\na,1\n\"c,3\n", b'd', "line 4: a quoted field runs past"),
        ("a\n", b'\n', "no request ends within 4 MiB"),
    ] {
        let input = start.as_bytes().chain(io::repeat(filler));
        let refusal = Trace::parse(input, Path::new("t"), &Dialect::default()).err().unwrap();
        assert!(refusal.to_string().contains(message), "{start:?}: {refusal}");
    }
    let long = "k".repeat(1 << 20);
    assert_eq!(plain("t", format!("{long}1\n{long}2\n{long}1\n")), UNSIZED);
}

#[test]
fn flags_overrule_the_file() {
    let columns = |key: &[&str], size: &str| Dialect {
        key_column: key.iter().map(|&column| column.to_owned()).collect(),
        size_column: Some(size.to_owned()),
        ..Dialect::default()
    };
    let rows = "1,23,10\n12,3,20\n1,23,10\n";
    assert_eq!(parse("t", rows, &columns(&["1", "2"], "3")).unwrap(), SIZED);
    assert_eq!(parse("t", format!("disk,at,n\n{rows}"), &columns(&["at"], "n")).unwrap(), SIZED);
    assert!(parse("t", rows, &columns(&["4"], "3")).is_err());

    let whole = Dialect {
        format: Some(Format::Keys),
        no_comments: true,
        header: Some(false),
        ..Dialect::default()
    };
    for text in ["1,1\n1,2\n1,1\n", "#a\n#b\n#a\n"] {
        assert_eq!(parse("t", text, &whole).unwrap(), UNSIZED);
    }
    assert_eq!(parse("t", "key\n1\n", &whole).unwrap().len(), 2);
}

#[test]
fn runs_of_blocks_and_binary_records() {
    assert_eq!(plain("t.lis", "start count\n5 2 0 0\n5  1 0 1\r\n"), UNSIZED);
    let record = |(key, size): (u32, u32)| {
        [&[0; 4][..], &(u64::from(key) << 40).to_le_bytes(), &size.to_le_bytes(), &[0xff; 8]]
            .concat()
    };
    let file = SIZED.map(record).concat();
    assert!(NAMES.iter().all(|name| plain(name, &file) == SIZED));
    assert!(refusal("t.bin", &file[..50]).starts_with("record 3 is cut short"));
    assert!(refusal("t.bin", [&file, &[0; 24][..]].concat()).starts_with("record 4 is not"));
    assert_eq!(plain("t.bin", "1\n".repeat(24)).len(), 24);
}

#[test]
fn a_bad_line_is_named() {
    for (name, text, message) in [
        ("t.txt", "# c\r\n\r\na,1\r\nb,x\r\nc,3\r\n", "line 4: the size \"x\""),
        ("t.txt", "a,1\n\n# c\nb,2\nc", "line 5: expected 2 columns, found 1"),
        ("t.txt", "9,x\n8,2\n7,3\n", "line 1: the size"),
        ("t.txt", "a\nb\0c\n", "line 2 is not text"),
        ("t.txt", "a;1\u{a0}024\n", "line 1: the size"),
        ("t.txt", "# nothing\n", "it has no requests"),
        ("t.csv", "a,1\nb,4294967296\n", "line 2: the size"),
        ("t.csv", "a,1\n,2\n", "line 2: the key is empty"),
        ("t.csv", "a,1\nb,2\n\"c,2\nd,3\n", "line 3: a quoted field"),
        ("t.csv", "1,2,3\n", "line 1: there are 3 columns"),
        ("t.csv", "Report\n3,2\n1,4\n", "line 1: it has 1 of the 2 columns"),
        ("t.txt", "a;512\nb;65.536\n", "line 2: the size"),
        ("t.txt", "a,512\nb,\"65,536\"\n", "line 2: the size"),
        ("t.txt", "1,2,3\n", "line 1: there are 3 columns"),
        ("t.lis", "1 2\n3\n4 5\n", "line 2: expected a first block"),
        ("t.csv", "time,size\n1,5\n", "line 1: there are 2 columns"),
        ("t.json", "[\n{\"key\": 1},\n{\"key\": 2}\n]", "it is JSON, but not"),
        ("t.json", "{\"key\": 1}\n{\"key\": 2}\n{\"key\": ", "line 3: it is not a JSON object"),
        ("t.lis", "1 99999999999\n", "line 1: a run of"),
    ] {
        let refusal = refusal(name, text);
        assert!(refusal.starts_with(message), "{text:?}: {refusal}");
    }
    let late = "a,1\n".repeat(100_000) + "b,-1\n";
    assert!(refusal("t.txt", &late).starts_with("line 100001: the size"));
}
