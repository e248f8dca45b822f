#include "runtime/io/image.h"

#include <png.h>
#include <turbojpeg.h>

#include <algorithm>
#include <memory>

#include "runtime/graph/error.h"

namespace pdiff {
namespace {

Tensor new_image(int64_t height, int64_t width, int64_t channels) {
  constexpr int64_t kMostPixels = 1 << 27;
  require(height * width <= kMostPixels, "{} x {} pixels pass the limit of {}", width, height, kMostPixels);
  return {DType::u8, {height, width, channels}};
}

Tensor decode_png(std::string_view bytes) {
  png_image png{.version = PNG_IMAGE_VERSION};
  const std::unique_ptr<png_image, void (*)(png_image*)> cleanup(&png, png_image_free);
  const auto check = [&](int succeeded) {
    if (succeeded == 0) fail("the PNG file is damaged ({})", static_cast<const char*>(png.message));
  };
  check(png_image_begin_read_from_memory(&png, bytes.data(), bytes.size()));
  png.format = PNG_FORMAT_RGBA;  // without the alpha channel, libpng would blend it in
  png.flags |= PNG_IMAGE_FLAG_16BIT_sRGB;
  Tensor rgba = new_image(png.height, png.width, 4);
  check(png_image_finish_read(&png, nullptr, rgba.bytes(), 0, nullptr));
  Tensor rgb = new_image(png.height, png.width, 3);
  for (int64_t pixel = 0; pixel < rgb.size() / 3; ++pixel)
    std::copy_n(rgba.bytes() + 4 * pixel, 3, rgb.bytes() + 3 * pixel);
  return rgb;
}

Tensor decode_jpeg(std::string_view bytes) {
  const std::unique_ptr<void, int (*)(tjhandle)> decoder(tjInitDecompress(), tjDestroy);
  const auto check = [&](int status) {
    if (status != 0 && tjGetErrorCode(decoder.get()) == TJERR_FATAL) {
      fail("this is no PNG file, and no JPEG file that can be read ({})", tjGetErrorStr2(decoder.get()));
    }
    require(status == 0, "the JPEG file is damaged ({})", tjGetErrorStr2(decoder.get()));
  };
  const auto* data = reinterpret_cast<const unsigned char*>(bytes.data());
  int width = 0;
  int height = 0;
  int subsampling = 0;
  int colours = 0;
  check(tjDecompressHeader3(decoder.get(), data, bytes.size(), &width, &height, &subsampling, &colours));
  Tensor rgb = new_image(height, width, 3);
  check(tjDecompress2(decoder.get(), data, bytes.size(), rgb.values<uint8_t>().data(), width, 0, height, TJPF_RGB,
                      TJFLAG_LIMITSCANS));
  return rgb;
}

}  // namespace

Tensor decode_image(std::string_view bytes) {
  return bytes.starts_with("\x89PNG") ? decode_png(bytes) : decode_jpeg(bytes);
}

}  // namespace pdiff
